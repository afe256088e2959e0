package live

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/headwater-log/headwater/internal/check"
)

// A holder from before the key index would refuse a request that names one of these fields.
func TestLaterFieldsAreSentOnlyWhenSet(t *testing.T) {
	later := regexp.MustCompile(`"(IndexKeys|Reverse|Key)"`)
	for _, sent := range [][]byte{
		check.Must(json.Marshal(ensureRequest{}))(t), check.Must(json.Marshal(scanRequest{}))(t), check.Must(json.Marshal(locateRequest{}))(t),
	} {
		check.False(t, later.Match(sent), string(sent))
	}
}

func TestARequestForAStreamSaysNothingOfTopics(t *testing.T) {
	sent, err := json.Marshal(locateRequest{Stream: Named("s")})
	for _, field := range []string{"Decoded", "Skip", "PastGaps"} {
		if err != nil || strings.Contains(string(sent), field) {
			t.Errorf("an older holder would refuse %s: %v", sent, err)
		}
	}
}
