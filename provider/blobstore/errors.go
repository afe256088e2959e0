package blobstore

import (
	"errors"
	"net"
	"net/http"
	"reflect"
	"slices"

	"gocloud.dev/gcerrors"
	"google.golang.org/api/googleapi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/headwater-log/headwater/outcome"
)

// failure returns the error of a call that has written nothing.
func failure(err error, doing string) *outcome.Error {
	return outcome.Wrap(classOf(err), err, "%s", doing)
}

// unsure is failure for a write: once a request has left, no error shows that it will not land.
// Not even a refusal does, because it may answer the SDK's retry of a request that is still under way.
func unsure(err error, doing string) error {
	e := outcome.Restate(failure(err, doing), outcome.MayHaveCommitted)
	if e.Class == outcome.NotFound {
		e.Class = outcome.Unavailable
	}
	return e
}

// classOf classes a driver's error. NotFound here proves no absence: drivers also give it for a
// missing bucket. Engines read the store's marker before they believe it.
func classOf(err error) outcome.Class {
	if ours, ok := errors.AsType[*outcome.Error](err); ok {
		return ours.Class
	}
	switch {
	case denied(err): // first, because the GCS driver calls a 403 "not found"
		return outcome.Denied
	case gcerrors.Code(err) == gcerrors.NotFound && !unresolved(err):
		return outcome.NotFound
	case httpStatus(err) == http.StatusNotImplemented:
		return outcome.Unsupported
	}
	return outcome.ClassOf(err)
}

// unresolved reports whether a host's name did not resolve. The Azure driver calls that "not found".
// Reading the marker would not show the mistake, because the next look-up may succeed.
func unresolved(err error) bool {
	_, failedLookup := errors.AsType[*net.DNSError](err)
	return failedLookup
}

// lacksKey reports whether the "not found" of a GET is the service's own, and is about the key. The drivers say the same
// of a missing bucket, a redirect, an archived object and a proxy's 404. GCS's errors do not tell those apart.
func lacksKey(err error) bool {
	if _, fromS3 := errors.AsType[awsResponseError](err); fromS3 {
		e, coded := errors.AsType[s3Error](err)
		return coded && e.ErrorCode() == "NoSuchKey"
	}
	code := errorField(err, "ErrorCode", reflect.String)
	return !code.IsValid() || code.String() == "BlobNotFound"
}

// s3Error is an error that has one of S3's codes.
type s3Error interface {
	error
	ErrorCode() string
}

// badTokenCodes are the refusals of credentials that S3 sends with status 400.
var badTokenCodes = []string{"ExpiredToken", "InvalidToken", "TokenRefreshRequired"}

// denied reports whether the server has refused the credentials, or found that they lack a permission.
func denied(err error) bool {
	if e, ok := errors.AsType[s3Error](err); ok && slices.Contains(badTokenCodes, e.ErrorCode()) {
		return true
	}
	code := httpStatus(err)
	return code == http.StatusUnauthorized || code == http.StatusForbidden ||
		gcerrors.Code(err) == gcerrors.PermissionDenied || status.Code(err) == codes.Unauthenticated
}

// awsResponseError is how the AWS SDK gives a response's status.
type awsResponseError interface {
	error
	HTTPStatusCode() int
}

// httpStatus returns the status of the response that caused an error, or zero. It links
// nothing new: package blob itself imports googleapi and gRPC.
func httpStatus(err error) int {
	if e, ok := errors.AsType[awsResponseError](err); ok {
		return e.HTTPStatusCode()
	}
	if e, ok := errors.AsType[*googleapi.Error](err); ok {
		return e.Code
	}
	if code := errorField(err, "StatusCode", reflect.Int); code.IsValid() {
		return int(code.Int())
	}
	return 0
}

// errorField finds a field of Azure's ResponseError, or returns the zero Value. No method
// returns those fields, so reflection is the only way to them without Azure's SDK.
func errorField(err error, name string, kind reflect.Kind) reflect.Value {
	if v := reflect.Indirect(reflect.ValueOf(err)); v.Kind() == reflect.Struct {
		if field, ok := v.Type().FieldByName(name); ok && len(field.Index) == 1 && field.Type.Kind() == kind {
			return v.Field(field.Index[0])
		}
	}
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk through the causes
	case interface{ Unwrap() error }:
		return errorField(wrapper.Unwrap(), name, kind)
	case interface{ Unwrap() []error }:
		for _, cause := range wrapper.Unwrap() {
			if found := errorField(cause, name, kind); found.IsValid() {
				return found
			}
		}
	}
	return reflect.Value{}
}
