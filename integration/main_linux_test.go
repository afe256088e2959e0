package integration

import (
	"encoding/json"
	"log"
	"os"
	"testing"
)

// TestMain lets the test binary stand in for the other processes that some tests need.
func TestMain(m *testing.M) {
	if dir := os.Getenv(tracedDir); dir != "" {
		traced(dir)
	} else if !actAs(brokerEnv, broker) && !actAs(followerEnv, follower) && !actAs(tellerEnv, teller) && !actAs(scribeEnv, scribe) {
		os.Exit(m.Run())
	}
}

func actAs[T any](variable string, act func(T) error) bool {
	text, found := os.LookupEnv(variable)
	if found {
		var config T
		err := json.Unmarshal([]byte(text), &config)
		if err == nil {
			err = act(config)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	return found
}
