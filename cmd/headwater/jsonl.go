package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

// jsonEntry is one line of the jsonl format. Bytes that are not UTF-8 take the base64 fields.
type jsonEntry struct {
	Partition *int            `json:"partition,omitempty"` // ignored on input
	Offset    *stream.Offset  `json:"offset,omitempty"`    // ignored on input
	Span      int64           `json:"span,omitempty"`
	Time      jsonTime        `json:"time,omitzero"`
	Key       json.RawMessage `json:"key,omitempty"`
	KeyBase64 []byte          `json:"key_base64,omitempty"`
	jsonValue
	Headers jsonHeaders `json:"headers,omitempty"`
}

// jsonTime is RFC 3339. On input it also takes the spellings that can mean only one instant:
// either case, a space for the T or before the zone, an offset without its colon, and UTC for the Z.
type jsonTime struct{ time.Time }

const zonelessLayout = "2006-01-02T15:04:05"

var zoneLayouts = []string{"Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC"}

func (t *jsonTime) UnmarshalJSON(data []byte) (err error) {
	var text string
	if err := json.Unmarshal(data, &text); err != nil || string(data) == "null" {
		return err
	}
	t.Time, err = parseZonedTime(text)
	return err
}

func parseZonedTime(text string) (t time.Time, err error) {
	text = strings.ToUpper(text)
	if !strings.Contains(strings.TrimSuffix(text, "UTC"), "T") {
		text = strings.Replace(text, " ", "T", 1)
	}
	for _, zone := range zoneLayouts {
		t, err = time.Parse(zonelessLayout+zone, text)
		if err == nil {
			break
		}
	}
	return t, err
}

type jsonValue struct {
	Value       json.RawMessage `json:"value,omitempty"`
	ValueBase64 []byte          `json:"value_base64,omitempty"`
}

type jsonHeader struct {
	Name       string `json:"name,omitempty"`
	NameBase64 []byte `json:"name_base64,omitempty"`
	jsonValue
}

// jsonHeaders is a list, which can hold repeated names. On input an object is taken too.
type jsonHeaders []jsonHeader

func (h *jsonHeaders) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return decodeStrictly(data, (*[]jsonHeader)(h))
	}
	fields, err := fieldsOf(data)
	for _, f := range fields {
		*h = append(*h, jsonHeader{Name: f.name, jsonValue: jsonValue{Value: f.value}})
	}
	return err
}

type jsonField struct {
	name  string
	value json.RawMessage
}

// fieldsOf returns an object's fields in order, repeated ones included.
func fieldsOf(object []byte) (fields []jsonField, err error) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, err = decoder.Token()
	for err == nil && decoder.More() {
		var f jsonField
		var name json.Token
		name, err = decoder.Token()
		if err == nil {
			f.name, _ = name.(string)
			err = decoder.Decode(&f.value)
		}
		fields = append(fields, f)
	}
	return fields, err
}

func decodeStrictly[T any](data []byte, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return errors.New("more follows the object")
	}
	return nil
}

func parseJSON(line []byte) (stream.Entry, error) {
	entry, err := decodeEntry(line)
	if err != nil {
		return entry, outcome.New(outcome.Invalid, "%v", err)
	}
	return entry, nil
}

func decodeEntry(line []byte) (entry stream.Entry, err error) {
	var j jsonEntry
	if !utf8.Valid(line) { // package json would quietly replace the bytes
		return entry, errors.New(whyRefused(line))
	}
	if err := decodeStrictly(line, &j); err != nil {
		return entry, errors.New(whyRefused(line))
	}
	if hasLoneSurrogate(line) { // and these too
		return entry, errors.New(`it has half of a surrogate pair in a \u escape; restore the other half, or remove this one`)
	}
	switch {
	case j.Value == nil && j.ValueBase64 == nil: // an omission must not delete a key
		return entry, errors.New(`it has no "value" field; add one, which is "value":null for a tombstone`)
	case j.Span < 0 || j.Span > stream.MaxSpan:
		return entry, fmt.Errorf(`"span" is %d; write %s`, j.Span, wantSpan)
	case len(j.Headers) > stream.MaxHeaders:
		return entry, fmt.Errorf("it has %d headers; keep at most %d", len(j.Headers), stream.MaxHeaders)
	case !j.Time.IsZero() && !j.Time.Equal(time.Unix(0, j.Time.UnixNano())):
		return entry, fmt.Errorf(`"time" is in the year %d; give one from 1678 to 2261, or leave it out`, j.Time.Year())
	}
	entry = stream.Entry{Span: j.Span, Time: j.Time.Time}
	field := func(name string, text json.RawMessage, binary []byte) []byte {
		value, bad := fromJSON(text, binary)
		if bad != nil && err == nil {
			err = fmt.Errorf("%s %w", name, bad)
		}
		return value
	}
	entry.Key, entry.Value = field("the key", j.Key, j.KeyBase64), field("the value", j.Value, j.ValueBase64)
	for _, h := range j.Headers {
		entry.Headers = append(entry.Headers, stream.Header{Name: h.Name + string(h.NameBase64), Value: field("a header's value", h.Value, h.ValueBase64)})
	}
	return entry, err
}

// hasLoneSurrogate takes valid JSON.
func hasLoneSurrogate(line []byte) bool {
	unit := func(b []byte) rune { // that of a \u escape at the start of b, or 0
		if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
			return 0
		}
		n, _ := strconv.ParseUint(string(b[2:6]), 16, 16)
		return rune(n)
	}
	for i := bytes.IndexByte(line, '\\'); i >= 0; i = bytes.IndexByte(line, '\\') {
		line = line[i:]
		if first := unit(line); !utf16.IsSurrogate(first) {
			line = line[2:]
		} else if utf16.DecodeRune(first, unit(line[6:])) != utf8.RuneError {
			line = line[12:]
		} else {
			return true
		}
	}
	return false
}

// fromJSON returns nil for null, a string's text, and any other value as its JSON.
func fromJSON(text json.RawMessage, binary []byte) ([]byte, error) {
	switch {
	case len(text) == 0 || string(text) == "null":
		return binary, nil
	case binary != nil:
		return nil, errors.New("is given both as text and in base64; keep one of the two")
	case text[0] != '"':
		return text, nil
	}
	var s string
	err := json.Unmarshal(text, &s)
	return append([]byte{}, s...), err
}

func toJSON(data []byte) (text json.RawMessage, binary []byte) {
	if data == nil {
		return json.RawMessage("null"), nil
	}
	if !utf8.Valid(data) {
		return nil, data
	}
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(string(data)) // a string always encodes
	return b.Bytes(), nil
}

func encodeEntry(e *stream.Entry) jsonEntry {
	j := jsonEntry{Offset: &e.Offset, Time: jsonTime{e.Time}}
	if e.Span > 1 {
		j.Span = e.Span
	}
	if e.Key != nil {
		j.Key, j.KeyBase64 = toJSON(e.Key)
	}
	j.Value, j.ValueBase64 = toJSON(e.Value)
	for _, h := range e.Headers {
		header := jsonHeader{Name: h.Name}
		if !utf8.ValidString(h.Name) {
			header = jsonHeader{NameBase64: []byte(h.Name)}
		}
		header.Value, header.ValueBase64 = toJSON(h.Value)
		j.Headers = append(j.Headers, header)
	}
	return j
}
