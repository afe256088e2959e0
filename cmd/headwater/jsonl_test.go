package main

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/outcome"
)

// refusals pairs bad input with a pattern for its cause and its remedy.
var refusals = [][2]string{
	{`[{"value":"a"},{"value":"b"}]`, `JSON array.*jq -c '\.\[\]'`},
	{"[\r\n  {\"value\":\"a\"}\r\n]", `JSON array.*jq -c '\.\[\]'`},
	{"[{\"value\":\"a\"},\n{\"value\":\"b\"}]", `JSON array`},
	{"{\n  \"value\": \"a\"\n}", `pretty-printed.*jq -c \.`},
	{"{\"key\":\"k\",\n \"value\":\"a\"}", `several lines with jq`},
	{`{"value":"a`, `cut short`},
	{"{\"value\":\"caf\xc3", `cut short`},
	{`{"value":tr`, `cut short`},
	{`{"value":"a"},`, `a comma follows the object; remove`},
	{`{"value":"a"} // note`, "`// note` follows the object; remove"},
	{`{"value":"a"}{"value":"b"}`, `more than one object.*own line`},
	{`{"value":"a"}, {"value":"b"}`, `more than one object`},
	{"{\"value\":\"a\"}\r{\"value\":\"b\"}", `ends its lines with CR alone.*LF or CRLF`},
	{`{"value":"é",}`, `column 14.*comma comes before.*remove`},
	{` {'value':'a'}`, `column 3.*single quotes; use double`},
	{`{“value”:“a”}`, `column 2.*curly quotes`},
	{`{value:"a"}`, `column 2.*names and text in double quotes`},
	{`{"value":NaN}`, `no NaN or Infinity; write null`},
	{`{"value":-Infinity}`, `no NaN or Infinity`},
	{`{"value":None}`, "column 10, at `None}`.*null"},
	{`{"value":"C:\users"}`, `backslash itself as \\\\`},
	{"{\"value\":\"a\tb\"}", `a tab.*\\t`},
	{`{"value":` + strings.Repeat("[", 10001), `nested too deeply`},
	{"key,value\n1,a", "`key,value` looks like CSV.*--format lines"},
	{`"key";"value"`, `looks like CSV`},
	{"key\tvalue", `looks like CSV`},
	{`[INFO] started`, `not a JSON object.*--format lines`},
	{`// exported, by hand`, `is a comment.*remove the line`},
	{`# exported`, `is a comment`},
	{"```jsonl", "\"```jsonl\" is Markdown.*remove the line"},
	{`17`, `not a JSON object`},
	{"\"\x9b", `\\x9b" is not a JSON object`},
	{"\x1b[2J", `"\\x1b\[2J" is not a JSON object`},
	{"{\x00\"\x00", `UTF-16.*save the file as UTF-8`},
	{"{\"value\":\"\xe9\"}", `not UTF-8; save`},
	{`{"value":"\ud800"}`, `surrogate pair.*restore`},

	{`{"id":1,"name":"a"}`, `no "value" field.*"id".*wrap.*--format lines`},
	{`{"time":1767323045,"level":"info"}`, `no "value" field.*wrap`},
	{`{"vaule":"a"}`, `no "value" field.*"vaule".*correct the name`},
	{`{"key":"k"}`, `no "value" field.*tombstone`},
	{`{"value":"a","heders":{}}`, `"heders" is unknown.*"headers".*correct the name`},
	{`{"value":"a","span":"2"}`, "\"span\" is `\"2\"`.*without quotes"},
	{`{"Value":"a","Span":1.5}`, "\"Span\" is `1.5`.*whole number"},
	{`{"value":"a","span":-1}`, `"span" is -1.*from 1 to`},
	{`{"value":"a","offset":"0"}`, `"offset" is.*leave it out`},
	{`{"value":"a","key_base64":"YQ"}`, "\"key_base64\" is `\"YQ\"`.*padding"},
	{`{"value_base64":5}`, `"value_base64" is.*base64 in quotes`},
	{`{"value_base64":"` + strings.Repeat("!", 1000) + `"}`, `"value_base64" is.*!\.\.\..*standard base64`},
	{`{"value":"a","value_base64":"YQ=="}`, `the value is given both.*keep one`},

	{`{"value":"a","time":1767323045}`, `1767323045.*epoch time.*todate`},
	{`{"value":"a","time":1767323045123}`, `epoch time.*milliseconds`},
	{`{"value":"a","time":"1767323045.5"}`, `epoch time`},
	{`{"value":"a","time":"2026-01-02 03:04:05"}`, `no zone; add Z`},
	{`{"value":"a","time":"2026-01-02 03:04:05 CST"}`, `CST.*such as "2026-01-02T03:04:05Z"`},
	{`{"value":"a","time":"01/02/2026"}`, `01/02/2026.*such as "2026`},
	{`{"value":"a","time":"2026-02-30T03:04:05Z"}`, `does not exist; correct it`},
	{`{"value":"a","time":"2026-13-01 03:04:05.5+01:00"}`, `does not exist`},
	{`{"value":"a","time":true}`, "\"time\" is `true`.*such as"},
	{`{"value":"a","time":"9999-01-01T00:00:00Z"}`, `year 9999.*1678 to 2261`},

	{`{"value":"a","headers":"a=b"}`, `"headers" is.*write \{"source":"web"\} or \[`},
	{`{"value":"a","headers":[["a","b"]]}`, `header 1 is.*not an object; write`},
	{`{"value":"a","headers":[{"name":"a"},{"key":"b"}]}`, `header 2 has the unknown field "key"; write`},
	{`{"value":"a","headers":[{"name":1}]}`, `"name" of header 1.*in quotes`},
	{`{"value":"a","headers":[{"name":"a","value_base64":"!"}]}`, `"value_base64" of header 1.*standard base64`},
}

var goTerms = regexp.MustCompile(`\bGo\b|struct|unmarshal|json:|main\.|int64|uint8|EOF|%!`)

func TestARefusalNamesItsLineItsCauseAndWhatToDo(t *testing.T) {
	for _, c := range refusals {
		var values []string
		err := formatJSONL.parse(strings.NewReader("{\"value\":\"first\"}\n\n"+c[0]+"\n{\"value\":\"last\"}\n"), collect(&values))
		check.Class(t, err, outcome.Invalid, c[1])
		check.Equal(t, values, []string{"first"}, c[1])
		want := regexp.MustCompile(`^line 3: invalid: .*` + c[1] + `.* \(nothing from line 3 on was appended`)
		if !want.MatchString(err.Error()) || goTerms.MatchString(err.Error()) {
			t.Errorf("%.60q: got %q, want %s", c[0], err, want)
		}
	}
}

func FuzzARefusalIsShortAndInTheUsersTerms(f *testing.F) {
	for _, c := range refusals {
		f.Add(c[0])
	}
	f.Fuzz(func(t *testing.T, input string) {
		err := formatJSONL.parse(strings.NewReader(input), collect(new([]string)))
		if err == nil {
			return
		}
		check.True(t, len(err.Error()) < 1000, err.Error())
		for _, term := range goTerms.FindAllString(err.Error(), -1) {
			check.True(t, strings.Contains(input, term), err.Error())
		}
	})
}

func TestATimeThatCanMeanOnlyOneInstantIsRead(t *testing.T) {
	want := time.Date(2026, 1, 2, 3, 4, 5, 5e8, time.UTC)
	for _, text := range []string{
		"2026-01-02T03:04:05.5Z", "2026-01-02t03:04:05.5z", "2026-01-02 04:04:05.5+01", "2026-01-02T04:04:05,5+0100",
		"2026-01-02 04:04:05.5 +0100", "2026-01-02T04:04:05.5 +01:00", "2026-01-02 03:04:05.5 UTC",
	} {
		entry, err := parseJSON([]byte(`{"value":"a","time":"` + text + `"}`))
		check.OK(t, err, text)
		check.True(t, entry.Time.Equal(want), text)
	}
}
