package main

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
	"github.com/headwater-log/headwater/wal"
)

const (
	protobufType, jsonType = "application/x-protobuf", "application/json"

	maxBytes = 4 << 20 // of a body, both as it is sent and once it is decompressed
	// Together these stay within the 10 s that an exporter waits by default.
	appendTimeout, settleTimeout = 5 * time.Second, 3 * time.Second
)

type intake struct {
	store  *headwater.Store
	writer *wal.Writer
}

func (in intake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	contentType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // one that is malformed is unknown
	code, err := in.export(w, r, contentType)

	var answer proto.Message = &emptypb.Empty{} // a full success sets no field of its response
	if err != nil {
		answer = &status.Status{Message: strings.ToValidUTF8(err.Error(), "?")}
	}
	marshal := protojson.Marshal
	if contentType != jsonType {
		contentType, marshal = protobufType, proto.Marshal
	}
	body, _ := marshal(answer) // only text that is not UTF-8 could fail
	w.Header().Set("Content-Type", contentType)
	if code == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(code)
	_, _ = w.Write(body) // it fails only if the client has gone
}

func (in intake) export(w http.ResponseWriter, r *http.Request, contentType string) (code int, err error) {
	encoding := strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ","))
	switch {
	case r.URL.Path != "/v1/traces":
		return http.StatusNotFound, errors.New("only /v1/traces is served")
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return http.StatusMethodNotAllowed, errors.New("the method must be POST")
	case contentType != protobufType && contentType != jsonType:
		return http.StatusUnsupportedMediaType, fmt.Errorf("the content type must be %s or %s", protobufType, jsonType)
	case encoding != "" && encoding != "identity" && encoding != "gzip":
		return http.StatusUnsupportedMediaType, errors.New("the content encoding must be gzip, or none")
	}

	body, err := readBody(w, r, encoding == "gzip")
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return http.StatusRequestEntityTooLarge, fmt.Errorf("a request is at most %d bytes, compressed or not", maxBytes)
	} else if errors.Is(err, os.ErrDeadlineExceeded) { // a 400 would make the exporter drop good spans
		return http.StatusServiceUnavailable, err
	} else if err != nil {
		return http.StatusBadRequest, err
	}
	value, err := decode(body, contentType == jsonType)
	if err != nil {
		return http.StatusBadRequest, err
	} else if value == nil {
		return http.StatusOK, nil
	}

	switch err := in.commit(r.Context(), value); outcome.Of(err) {
	case outcome.KnownCommitted:
		return http.StatusOK, nil
	case outcome.KnownNotCommitted: // the request was sound, so even a cause that is final here may pass with a restart
		return http.StatusServiceUnavailable, err
	default:
		return http.StatusGatewayTimeout, err
	}
}

func readBody(w http.ResponseWriter, r *http.Request, gzipped bool) ([]byte, error) {
	body := http.MaxBytesReader(w, r.Body, maxBytes)
	if gzipped {
		unzipped, err := gzip.NewReader(body)
		if err != nil {
			return nil, err
		}
		body = http.MaxBytesReader(w, unzipped, maxBytes)
	}
	return io.ReadAll(body)
}

// commit appends one entry, and settles it if it is in doubt: OTLP has nothing by which to know a repeat.
func (in intake) commit(ctx context.Context, value []byte) error {
	appending, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	res, err := in.writer.Append(appending, stream.Entry{Value: value})
	if outcome.Of(err) != outcome.MayHaveCommitted {
		return err
	}
	settling, cancel := context.WithTimeout(ctx, settleTimeout) // the append's deadline has usually passed
	defer cancel()
	for {
		if _, err = in.store.Settle(settling, res.Attempt); outcome.Of(err) != outcome.MayHaveCommitted {
			return err
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-settling.Done():
			return err
		}
	}
}
