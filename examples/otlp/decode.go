package main

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// decode checks a request and returns it in Protobuf, or nil if it has no spans.
func decode(body []byte, isJSON bool) ([]byte, error) {
	unmarshal := proto.Unmarshal
	if isJSON {
		unmarshal = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal
	}
	var data tracepb.TracesData // it has the fields of an ExportTraceServiceRequest, and links no gRPC
	if err := unmarshal(body, &data); err != nil {
		return nil, err
	}
	all := spans(&data)
	for i, span := range all {
		sound := checkID(&span.TraceId, 16, isJSON) && checkID(&span.SpanId, 8, isJSON) && checkID(&span.ParentSpanId, 8, isJSON)
		for _, link := range span.Links {
			sound = sound && checkID(&link.TraceId, 16, isJSON) && checkID(&link.SpanId, 8, isJSON)
		}
		if !sound || len(span.TraceId) == 0 || len(span.SpanId) == 0 {
			return nil, fmt.Errorf("span %d: a trace ID must be 16 bytes and a span ID 8, in JSON as hex", i)
		}
	}
	if len(all) == 0 {
		return nil, nil
	} else if isJSON {
		return proto.Marshal(&data)
	}
	return body, nil
}

// checkID reports whether an ID is absent or of the right size. OTLP's JSON has IDs in hex,
// which protojson has taken for base64. That lost nothing, because hex digits are base64
// digits and both sizes fill whole groups of four, so checkID reads them again.
func checkID(id *[]byte, size int, isJSON bool) bool {
	var err error
	if isJSON {
		*id, err = hex.DecodeString(base64.StdEncoding.EncodeToString(*id))
	}
	return err == nil && (len(*id) == 0 || len(*id) == size)
}

func spans(data *tracepb.TracesData) (all []*tracepb.Span) {
	for _, resource := range data.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			all = append(all, scope.Spans...)
		}
	}
	return all
}
