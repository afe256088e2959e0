package console_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/adapter/kafka"
	"github.com/headwater-log/headwater/internal/check"
	"github.com/headwater-log/headwater/internal/kafkatest"
	"github.com/headwater-log/headwater/internal/servertest"
	"github.com/headwater-log/headwater/internal/storetest"
)

func TestKafkasRecordsThatHaveNotCommittedAreMarked(t *testing.T) {
	storetest.Run(t, func(w *storetest.World) {
		s := open(w, showing)
		broker := servertest.Kafka(s.Node, kafka.Options{})
		broker.Ask(kafkatest.Produce("t", 0, kafkatest.Producer{}.Batch("k=0")))
		broker.Begin()
		name := check.Must(s.List(w.Context(), headwater.ListRequest{Prefix: "kafka/topics/"}))(w).Streams[0].Name
		rows := func(query string) (all []string) {
			for _, r := range ask[struct {
				Rows []struct {
					At, Transaction string
					Key, Value      struct{ Start []byte }
				}
			}](s, "entries.json?stream="+name+query).Rows {
				all = append(all, fmt.Sprintf("%s:%s=%s %s", r.At, r.Key.Start, r.Value.Start, r.Transaction))
			}
			return all
		}
		check.Equal(w, rows(""), []string{"0:k=0 ", "1:a=1 open", "2:b=2 open"})
		time.Sleep(11 * time.Minute) // the transaction times out
		check.Equal(w, rows("&from=0"), []string{"0:k=0 ", "1:a=1 aborted", "2:b=2 aborted", "3:=abort "})
		check.Equal(w, rows("&floor=2"), []string{"2:b=2 aborted", "3:=abort "})
	})
}
