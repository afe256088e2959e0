package materialize

import (
	"sync/atomic"
	"time"
)

// A survey of 100,000 streams takes about a second. In an embedded store only this process changes anything, so a
// survey can find nothing new while the store is quiet. Waits that end have timers. A survey that takes every share is still
// made, and so whatever this reasoning misses is only late.

// A survey is worth skipping if it takes more than one part in costlySurvey of the SurveyInterval.
const costlySurvey = 1000

// quiet tells whether the store has changed since a survey found nothing to do.
type quiet struct {
	// appended says that there has been a commit since the last survey began.
	appended atomic.Bool
	// since is one more than the catalog's count of changes when that survey began, or 0 if the next may not be skipped.
	since atomic.Uint64
	// counted is what since was when the last census was found to be current. Only the reclaiming loop uses it.
	counted uint64
}

func (q *quiet) committed() {
	if !q.appended.Load() { // a store costs every core the cache line
		q.appended.Store(true)
	}
}

// isQuiet reports whether the streams are known to be as the last survey left them.
func (e *Engine) isQuiet() bool {
	return !e.quiet.appended.Load() && e.quiet.since.Load() == e.cat.Changes()+1
}

// surveyUnlessQuiet runs a background survey, unless it could only repeat the last.
func (e *Engine) surveyUnlessQuiet(p *pass) error {
	if !p.allShares && e.isQuiet() {
		return nil
	}
	e.quiet.since.Store(0)
	e.quiet.appended.Store(false)
	changes, began := e.cat.Changes(), time.Now()
	report, err := p.execute(e.ctx, PassOptions{Background: true}, p.survey)
	costly := time.Since(began) > e.opts.SurveyInterval/costlySurvey
	if err == nil && len(report.Blocked) == 0 && costly && e.cat.IsAlone() {
		e.quiet.since.Store(changes + 1)
	}
	return err
}
