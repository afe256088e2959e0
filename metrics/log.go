package metrics

import (
	"context"
	"log/slog"
	"regexp"
)

const secretWords = `(?:password|passwd|pwd|secret|token|signature|credential|(?:api|access|account|private)[-_]?key)`

// secrets match up to a secret in their first group, and what follows it in their second.
var secrets = []*regexp.Regexp{
	// A URL's user and password; the same where the password was not escaped; and MySQL's form.
	regexp.MustCompile(`(://)[^/?#\s]*(@)`),
	regexp.MustCompile(`(://)[^/?#\s:@]*:\d*[^\s@"\d/][^\s@"]*(@)`),
	regexp.MustCompile(`(\w:)[^\s@"]+(@(?:tcp|unix)\()`),
	// Headers, whose values may have spaces.
	regexp.MustCompile(`(?i)(authorization\\?"?:\s*\[?\\?"?)[^\r\n"\]\\]+()`),
	regexp.MustCompile(`(?i)(\bbearer\s+)[^\s"\]]+()`),
	// Settings and queries; quoted values in JSON, Go and XML; and unquoted ones after a colon.
	regexp.MustCompile(`(?i)((?:[?&;]sig|[?&;]key|` + secretWords + `[\w-]*"?\s*)=\s*)(?:"[^"]*"|'[^']*'|[^\s&;"']+)()`),
	regexp.MustCompile(`(?i)(` + secretWords + `[\w-]*(?:\\?"?\s*:\s*\\?"|>))[^"<]*?(\\?"|</)`),
	regexp.MustCompile(`(?i)((?:^|[\s{\[,])(?:[\w-]*(?:password|passwd|secret|secret_access_key|session_?token)|x-[\w-]*(?:token|key)):\s*\[?)[^\s"\\,}\]]+()`),
}

var secretKey = regexp.MustCompile(`(?i)authorization|` + secretWords)

// Redact blanks the credentials that providers' errors tend to quote: a URL's user and
// password, signatures and tokens in a query, password settings, and authorization headers.
func Redact(text string) string {
	for _, secret := range secrets {
		text = secret.ReplaceAllString(text, "${1}REDACTED${2}")
	}
	return text
}

// Redacting returns a logger that passes everything through [Redact] on its way to
// logger. If that is nil, it discards everything.
func Redacting(logger *slog.Logger) *slog.Logger {
	if logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(redactor{logger.Handler()})
}

// Log returns the host's logger, redacting.
func (r *Recorder) Log() *slog.Logger {
	if r == nil {
		return Redacting(nil)
	}
	return r.log
}

type redactor struct{ slog.Handler }

func (h redactor) Handle(ctx context.Context, record slog.Record) error {
	clean := slog.NewRecord(record.Time, record.Level, Redact(record.Message), record.PC)
	for attr := range record.Attrs {
		clean.AddAttrs(redactAttr(attr))
	}
	return h.Handler.Handle(ctx, clean)
}

func (h redactor) WithAttrs(attrs []slog.Attr) slog.Handler {
	return redactor{h.Handler.WithAttrs(redactAttrs(attrs))}
}

func (h redactor) WithGroup(name string) slog.Handler { return redactor{h.Handler.WithGroup(name)} }

func redactAttrs(attrs []slog.Attr) (clean []slog.Attr) {
	for _, attr := range attrs {
		clean = append(clean, redactAttr(attr))
	}
	return clean
}

func redactAttr(attr slog.Attr) slog.Attr {
	switch value := attr.Value.Resolve(); {
	case secretKey.MatchString(attr.Key):
		return slog.String(attr.Key, "REDACTED")
	case value.Kind() == slog.KindGroup:
		return slog.GroupAttrs(attr.Key, redactAttrs(value.Group())...)
	case value.Kind() == slog.KindString, value.Kind() == slog.KindAny:
		return slog.String(attr.Key, Redact(value.String()))
	}
	return attr
}
