package main

import (
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/headwater-log/headwater/outcome"
)

const maxUsersBytes = 1 << 20

// readUsers reads lines of name:password. Blank lines, and those that begin with #, are skipped.
// Its errors quote no line, because that may be a password.
func readUsers(path string) (map[string]string, error) {
	text, err := readTextFile(path, maxUsersBytes)
	if err != nil {
		return nil, err
	}
	users := map[string]string{}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		name, password, _ := strings.Cut(line, ":")
		if name == "" || password == "" || users[name] != "" || !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return nil, outcome.New(outcome.Invalid, "line %d of %s is not name:password in UTF-8, or repeats a name", i+1, path)
		}
		users[name] = password
	}
	if len(users) == 0 {
		return nil, outcome.New(outcome.Invalid, "%s has no users", path)
	}
	return users, nil
}

func readTextFile(path string, limit int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }() // it was only read
	return readText(file, path, limit)
}

// readText returns all of a small input, with no byte order mark, and with each line ending as a newline.
func readText(input io.Reader, name string, limit int64) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)), limit+1))
	if err != nil {
		return "", err
	}
	if int64(len(text)) > limit {
		return "", outcome.New(outcome.TooLarge, "%s is over the limit of %d bytes", name, limit)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), nil
}
