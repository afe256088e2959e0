// Generate writes the metrics manual, the Prometheus alert rules and the Grafana
// dashboard from the catalogue, into the directory that it is given.
package main

import (
	"log"
	"os"
	"path/filepath"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate DIR")
	}
	for name, text := range files() {
		if err := os.WriteFile(filepath.Join(os.Args[1], name), []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

func files() map[string]string {
	return map[string]string{"metrics.md": manual(), "alerts.yml": rules(), "dashboard.json": dashboard()}
}
