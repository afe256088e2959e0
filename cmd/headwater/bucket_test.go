package main

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/headwater-log/headwater/outcome"
)

func TestABucketsAddressCarriesTheProvidersOptions(t *testing.T) {
	b, err := parseBucket("--store", "S3://b?timeout=45s&prefix=app/&keeps_deleted=true&max_catalog_bytes=7")
	if err != nil {
		t.Fatal(err)
	}
	if want := "s3://b?prefix=app%2F&response_checksum_validation=when_required"; b.Driver.String() != want || b.Options.Timeout != 45*time.Second || !b.Options.KeepsDeleted || b.MaxCatalogBytes != 7 {
		t.Errorf("got %+v", b)
	}
	for _, query := range []string{"timeout=HUSH", "timeout=-1s", "keeps_deleted=HUSH", "max_catalog_bytes=HUSH", "max_catalog_bytes=-1"} {
		if _, err := parseBucket("--store", "gs://b?"+query); !errors.Is(err, outcome.Invalid) || strings.Contains(err.Error(), "HUSH") {
			t.Errorf("%s: %v", query, err)
		}
	}
}
