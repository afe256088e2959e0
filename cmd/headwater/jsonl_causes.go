package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/headwater-log/headwater/stream"
)

// This file words the refusals of the jsonl format, because package json words them in Go's terms.
// It sees only lines that have been refused, so it has no say in what is accepted.

const (
	orLines     = "--format lines stores each line as it is"
	wantBase64  = `standard base64 in quotes, with its = padding, such as "/gA="`
	wantHeaders = `{"source":"web"} or [{"name":"source","value":"web"}]`
	wantTime    = `a date and time with its zone, such as "2026-01-02T03:04:05Z"`
)

var wantSpan = fmt.Sprintf("a whole number from 1 to %d, without quotes", stream.MaxSpan)

// entryFields and headerFields say what each field takes. The fields that are not listed take any JSON.
var (
	entryFields = map[string]string{
		"key_base64": wantBase64, "value_base64": wantBase64, "headers": wantHeaders, "time": wantTime, "span": wantSpan,
		"partition": "a whole number without quotes, or leave it out",
		"offset":    "a whole number without quotes, or leave it out",
	}
	headerFields = map[string]string{"name": "text in quotes", "name_base64": wantBase64, "value_base64": wantBase64}
)

// whyRefused returns the cause, and what to do about it, for a line that is not UTF-8 or does not decode as a [jsonEntry].
func whyRefused(line []byte) string {
	line = bytes.TrimRight(line, " \t\r\n")
	text := bytes.TrimLeft(line, " \t\r")
	var first json.RawMessage
	decoder := json.NewDecoder(bytes.NewReader(line))
	err := decoder.Decode(&first)
	unclosed := errors.Is(err, io.ErrUnexpectedEOF)
	syntax, malformed := errors.AsType[*json.SyntaxError](err)
	switch {
	case !utf8.Valid(line) && !unclosed: // a line may be cut short in the middle of a character
		return `it is not UTF-8; save the file as UTF-8, uncompressed, and put binary data in "key_base64" or "value_base64"`
	case bytes.IndexByte(line, 0) >= 0:
		return "it has NUL bytes, as UTF-16 and damaged files do; save the file as UTF-8"
	case text[0] == '[' && !malformed:
		return "it starts a JSON array, but jsonl is one object on each line; convert the file with jq -c '.[]'"
	case text[0] == '#' || bytes.HasPrefix(text, []byte("//")):
		return fmt.Sprintf("%s is a comment, and jsonl has none; remove the line", excerpt(text))
	case bytes.HasPrefix(text, []byte("```")):
		return fmt.Sprintf("%s is Markdown, not JSON; remove the line", excerpt(text))
	case text[0] != '{' && bytes.ContainsAny(text, ",;\t") && !bytes.ContainsAny(text, "{}"):
		return fmt.Sprintf(`%s looks like CSV, not JSON; write each row as {"key":"k","value":"v"}, or %s`, excerpt(text), orLines)
	case text[0] != '{':
		return fmt.Sprintf(`%s is not a JSON object; write each line as {"value":"v"}, or %s`, excerpt(text), orLines)
	case string(text) == "{":
		return "it starts a pretty-printed object, but jsonl is one object on each line; convert the file with jq -c ."
	case unclosed:
		return "it ends before its object is closed; complete it if it was cut short, or join an object of several lines with jq -c ."
	case malformed:
		return whyMalformed(line, syntax)
	}
	rest := bytes.TrimSpace(line[decoder.InputOffset():])
	switch {
	case len(rest) == 0:
		return whyNotAnEntry(first)
	case string(rest) == ",":
		return "a comma follows the object; remove it, because jsonl has no commas between lines"
	case line[decoder.InputOffset()] == '\r':
		return "the file ends its lines with CR alone; save it with LF or CRLF"
	case bytes.HasPrefix(bytes.TrimLeft(rest, ", \t"+byteOrderMark), []byte("{")):
		return "it has more than one object; put each on its own line"
	}
	return fmt.Sprintf("the text %s follows the object; remove it", excerpt(rest))
}

func whyMalformed(line []byte, err *json.SyntaxError) string {
	before, from := line[:err.Offset-1], line[err.Offset-1:]
	bad, _ := utf8.DecodeRune(from)
	cause := "put names and text in double quotes, commas between fields, and true, false and null in lower case"
	switch {
	case strings.Contains(err.Error(), "escape"):
		cause = `a backslash starts no valid escape; write a backslash itself as \\`
	case strings.Contains(err.Error(), "in string"):
		cause = `a string holds a tab or another control character; write it as an escape, such as \t`
	case strings.Contains(err.Error(), "depth"):
		cause = "it is nested too deeply; put the value in a string"
	case bytes.HasPrefix(from, []byte("NaN")) || bytes.HasPrefix(from, []byte("Infinity")):
		cause = "JSON has no NaN or Infinity; write null, or put the word in double quotes"
	case bad == '\'':
		cause = "it has single quotes; use double quotes"
	case strings.ContainsRune("“”‘’", bad):
		cause = "it has curly quotes; use straight double quotes"
	case (bad == '}' || bad == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		cause = "a comma comes before the closing bracket; remove it"
	}
	return fmt.Sprintf("it is not JSON from column %d, at %s: %s", utf8.RuneCount(before)+1, excerpt(from), cause)
}

var (
	epochTime      = regexp.MustCompile(`^(-?[0-9][0-9.eE+]*|"[0-9]{9,}(\.[0-9]+)?")$`)
	wellShapedTime = regexp.MustCompile(`^"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:?\d\d)?"$`)
)

// whyNotAnEntry takes a valid JSON object.
func whyNotAnEntry(object []byte) string {
	const known = `an entry has "value", "key", "headers", "time", "span", "key_base64" and "value_base64"`
	f := refusedField[jsonEntry](object)
	name := strings.ToLower(f.name)
	switch {
	case entryFields[name] == "" && !hasValue(object):
		return fmt.Sprintf(`it has no "value" field, and %.40q is unknown (%s); correct the name, or wrap the object as {"value":{...}}, or %s`,
			f.name, known, orLines)
	case entryFields[name] == "":
		return fmt.Sprintf(`the field %.40q is unknown (%s); correct the name, or move it into "value" or "headers", or %s`, f.name, known, orLines)
	case !hasValue(object): // a field such as "time" is then more likely the object's own than an entry's
		return `it has no "value" field; add one, or wrap the object as {"value":{...}}, or ` + orLines
	case name == "headers" && f.value[0] == '[':
		return whyNotHeaders(f.value)
	case name == "time" && epochTime.Match(f.value):
		return fmt.Sprintf(`"time" is %s, an epoch time whose unit is not stated; write %s `+
			`(jq -c '.time |= (tonumber | todate)' converts seconds; for milliseconds use tonumber/1000, which drops the fraction)`,
			excerpt(f.value), wantTime)
	case name == "time" && lacksOnlyZone(f.value):
		return fmt.Sprintf(`"time" is %s, which has no zone; add Z for UTC, or an offset such as +01:00`, excerpt(f.value))
	case name == "time" && wellShapedTime.Match(f.value):
		return fmt.Sprintf(`"time" is %s, which does not exist; correct it, in the order year, month, day`, excerpt(f.value))
	}
	return fmt.Sprintf("%q is %s; write %s", f.name, excerpt(f.value), entryFields[name])
}

func hasValue(object []byte) bool {
	fields, _ := fieldsOf(object) // it is valid
	return slices.ContainsFunc(fields, func(f jsonField) bool {
		return strings.EqualFold(f.name, "value") || strings.EqualFold(f.name, "value_base64")
	})
}

func lacksOnlyZone(value json.RawMessage) bool {
	_, err := parseZonedTime(strings.Trim(string(value), `"`) + "Z")
	return err == nil
}

// whyNotHeaders takes a valid JSON array.
func whyNotHeaders(array []byte) string {
	var headers []json.RawMessage
	_ = json.Unmarshal(array, &headers) // it is valid
	i := slices.IndexFunc(headers, func(h json.RawMessage) bool { return decodeStrictly(h, new(jsonHeader)) != nil })
	if headers[i][0] != '{' {
		return fmt.Sprintf("header %d is %s, not an object; write the headers as %s", i+1, excerpt(headers[i]), wantHeaders)
	}
	f := refusedField[jsonHeader](headers[i])
	want := headerFields[strings.ToLower(f.name)]
	if want == "" {
		return fmt.Sprintf("header %d has the unknown field %.40q; write the headers as %s", i+1, f.name, wantHeaders)
	}
	return fmt.Sprintf("%q of header %d is %s; write %s", f.name, i+1, excerpt(f.value), want)
}

// refusedField returns the first field of a valid JSON object that T does not take.
// It tries each alone, because package json does not always say which field its error is about.
func refusedField[T any](object []byte) jsonField {
	fields, _ := fieldsOf(object) // it is valid
	for _, f := range fields {
		name, _ := json.Marshal(f.name) // a string always encodes
		if decodeStrictly(fmt.Appendf(nil, "{%s:%s}", name, f.value), new(T)) != nil {
			return f
		}
	}
	return jsonField{}
}

// excerpt returns the start of some input, safe to print on a terminal.
func excerpt(input []byte) string {
	text := fmt.Sprintf("%.40s", input)
	if len(text) < len(input) {
		text += "..."
	}
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r == '`' || !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return "`" + text + "`"
}
