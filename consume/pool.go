package consume

// pool does one kind of work for assignments, in the order in which they ask. It has goroutines only
// while there is work, so a stream that is idle costs none. The consumer's lock guards it.
type pool struct {
	c     *Consumer
	limit int
	// do is called without the lock.
	do func(*assignment)

	running int
	queue   []*assignment
}

func (p *pool) add(a *assignment) {
	if p.c.stopping {
		return
	}
	p.queue = append(p.queue, a)
	if p.running < p.limit {
		p.running++
		p.c.background.Go(p.work)
	}
}

func (p *pool) work() {
	c := p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(p.queue) > 0 && !c.stopping {
		a := p.queue[0]
		p.queue[0], p.queue = nil, p.queue[1:]
		c.mu.Unlock()
		p.do(a)
		c.mu.Lock()
	}
	p.running--
}
