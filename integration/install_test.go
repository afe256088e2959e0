package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/headwater-log/headwater/internal/check"
)

const modulePath = "github.com/headwater-log/headwater"

// user runs programs in an empty directory outside the checkout.
type user struct {
	*testing.T
	dir string
	env []string
}

func (u user) run(input string, args ...string) string {
	u.Helper()
	cmd := exec.CommandContext(u.Context(), args[0], args[1:]...)
	var errs strings.Builder
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = u.dir, append(os.Environ(), u.env...), strings.NewReader(input), &errs
	out, err := cmd.Output()
	if err != nil {
		u.Fatalf("%q: %v\n%s%s", args, err, out, &errs)
	}
	return strings.TrimSpace(string(out))
}

// unseenVersion is one that no module cache has seen. Each test takes it out of that cache again, and so fetches it afresh.
// The tests share it because the build cache then compiles the same files only once.
var unseenVersion = fmt.Sprint("v0.0.", time.Now().UnixNano())

// publish puts the checkout in a file proxy.
func publish(t *testing.T) (proxy, archive string, v module.Version) {
	v = module.Version{Path: modulePath, Version: unseenVersion}
	proxy = t.TempDir()
	dir := filepath.Join(proxy, modulePath, "@v")
	check.OK(t, os.MkdirAll(dir, 0o755))
	archive = filepath.Join(dir, v.Version+".zip")
	file, err := os.Create(archive)
	check.OK(t, err)
	check.OK(t, zip.CreateFromDir(file, v, ".."))
	check.OK(t, file.Close())
	mod, err := os.ReadFile("../go.mod")
	check.OK(t, err)
	for name, text := range map[string]string{"list": v.Version + "\n", v.Version + ".info": `{"Version":"` + v.Version + `"}`, v.Version + ".mod": string(mod)} {
		check.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return proxy, archive, v
}

func TestInstallingFromAModuleZip(t *testing.T) {
	proxy, _, v := publish(t)
	u := user{T: t, dir: t.TempDir()}
	u.env = []string{"GOPROXY=file://" + proxy + "," + u.run("", "go", "env", "GOPROXY"), "GONOSUMDB=" + modulePath}
	u.installs(v)
}

func TestInstallingFromAGitURL(t *testing.T) {
	_, archive, v := publish(t)
	repository := user{T: t, dir: filepath.Join(t.TempDir(), "headwater")}
	check.OK(t, zip.Unzip(repository.dir, v, archive))
	// In a linked worktree, .git is a file, which the archive keeps. It would have Git commit to the checkout's own repository.
	check.OK(t, os.RemoveAll(filepath.Join(repository.dir, ".git")))
	for _, args := range [][]string{{"init"}, {"add", "--force", "."}, {"commit", "-m", "Release"}, {"tag", v.Version}} {
		repository.run("", append([]string{"git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"}, args...)...)
	}
	u := user{t, t.TempDir(), []string{
		"GOPRIVATE=" + modulePath, "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository.dir + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + modulePath,
	}}
	u.installs(v)
}

// installs gets the library and the command, and has each read what the other has appended.
func (u user) installs(v module.Version) {
	cache := u.run("", "go", "env", "GOMODCACHE")
	u.env = append(u.env, "GOBIN="+u.dir, "GOFLAGS=-modcacherw "+u.run("", "go", "env", "GOFLAGS"))
	u.Cleanup(func() { forget(u.T, cache, v) })
	cached := check.Must(filepath.Glob(filepath.Join(cache, "cache", "download", modulePath, "@v", v.Version+".*")))(u)
	check.Equal(u, cached, nil, "what the module cache already has of this version")

	readme, err := os.ReadFile("../README.md")
	check.OK(u, err)
	use := regexp.MustCompile("(?s)```go\n(.*?)```").FindSubmatch(readme)[1]
	check.OK(u, os.WriteFile(filepath.Join(u.dir, "main.go"), fmt.Appendf(nil, aroundTheReadme, use), 0o644))
	u.run("", "go", "mod", "init", "host")
	u.run("", "go", "get", v.String())
	u.run("", "go", "install", "-ldflags=-s", modulePath+"/cmd/headwater@"+v.Version)

	command := filepath.Join(u.dir, "headwater")
	check.Equal(u, strings.Fields(u.run("", command, "version"))[1], v.Version+",", "the version")
	u.run("placed\n", command, "append", "--store", "data", "orders")
	check.Equal(u, u.run("", "go", "run", "."), "0 placed\n1 paid", "what the library reads")
	check.Equal(u, u.run("", command, "read", "--store", "data", "orders"), "placed\npaid", "what the command reads")
}

const aroundTheReadme = `package main

import (
	"context"
	"fmt"

	"github.com/headwater-log/headwater"
	"github.com/headwater-log/headwater/outcome"
	"github.com/headwater-log/headwater/stream"
)

func main() {
	ctx := context.Background()
%s
	_, _ = res, err
}
`

// forget takes a version out of the module cache. A cache of the test's own would mean compiling every dependency again.
func forget(t *testing.T, cache string, v module.Version) {
	paths, err := filepath.Glob(filepath.Join(cache, "cache", "download", modulePath, "@v", v.Version+".*"))
	check.OK(t, err)
	clones, err := filepath.Glob(filepath.Join(cache, "cache", "vcs", "*.info"))
	check.OK(t, err)
	for _, info := range clones {
		if text, _ := os.ReadFile(info); strings.HasSuffix(string(text), modulePath) {
			clone := strings.TrimSuffix(info, ".info")
			paths = append(paths, info, clone, clone+".lock")
		}
	}
	for _, path := range append(paths, filepath.Join(cache, v.String())) {
		check.OK(t, os.RemoveAll(path))
	}
}
