package api

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// layers go from the top down. A package is in the first that matches it, and imports none above.
var layers = []string{
	`(cmd|examples)/.*|internal/sim/replay`,
	`provider/providertest|internal/(sim|bench|api|golden|kafkatest|storetest|servertest)`, // they drive whole stores
	`console`,
	`adapter|adapter/(kafka|pulsar|internal)(/.*)?|control`,
	`internal/live`,
	`adapter/access`,
	`consume|bucketstore`,
	`headwater`,
	`wrap|erase|scrub|inspect|backup|salvage|internal/keyindex`,
	engines,
	`internal/(catalog|format|lease|space|findings|idmap|limit|build|dump|spool|snapshot|bucketurl)`,
	`provider/.*|metrics(/.*)?|internal/(guard|remains|flow|nest|wiring)`,
	`provider|stream|diagnosis|internal/(parallel|wait|check|owner|inside)`,
	`outcome`,
}

const engines = `wal|read|materialize|gc|coord|catalog`

func matches(pattern, path string) bool {
	return regexp.MustCompile(`^(` + pattern + `)$`).MatchString(relative(path))
}

func layer(path string) int {
	return slices.IndexFunc(layers, func(pattern string) bool { return matches(pattern, path) })
}

func standard(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return !strings.Contains(first, ".")
}

func TestImportsPointOneWay(t *testing.T) {
	for _, p := range packages(t) {
		if layer(p.ImportPath) < 0 {
			t.Errorf("%s is in no layer", p.ImportPath)
		}
		for _, path := range p.Imports {
			var why string
			switch {
			case matches("outcome", p.ImportPath) && !standard(path):
				why = "it is not in the standard library"
			case !strings.HasPrefix(path, module):
			case layer(path) < layer(p.ImportPath):
				why = "it is in a layer above"
			case matches(engines, p.ImportPath) && matches(engines, path):
				why = "no engine imports another"
			case matches(`adapter(/.*)?`, p.ImportPath) && matches(`internal/wait`, path): // it knows nothing of stores
			case matches(`(adapter|examples)(/.*)?`, p.ImportPath) && matches(`internal/.*`, path):
				why = "a host could not"
			}
			if why != "" {
				t.Errorf("%s must not import %s: %s", relative(p.ImportPath), relative(path), why)
			}
		}
	}
}

func TestTheRootLinksNoCloudSDKOrClient(t *testing.T) {
	heavy := regexp.MustCompile(`gocloud\.dev|aws-sdk|cloud\.google|Azure|go\.etcd\.io|jackc/pgx|franz-go|go-zookeeper|google\.golang\.org/grpc`)
	all := packages(t)
	root := all[slices.IndexFunc(all, func(p listed) bool { return p.ImportPath == module })]
	if i := slices.IndexFunc(root.Deps, heavy.MatchString); i >= 0 {
		t.Errorf("it links %s", root.Deps[i])
	}
}

func TestABucketProviderLinksOnlyItsOwnCloud(t *testing.T) {
	sdks := map[string]string{"s3bucket": "github.com/aws/", "gcsbucket": "cloud.google.com/", "azurebucket": "github.com/Azure/"}
	var checked int
	for _, p := range packages(t) {
		if !matches(`provider/blobstore(/.*)?|bucketstore`, p.ImportPath) {
			continue
		}
		checked++
		for owner, sdk := range sdks {
			linked := slices.ContainsFunc(p.Deps, func(path string) bool { return strings.HasPrefix(path, sdk) })
			if linked != strings.HasSuffix(p.ImportPath, owner) {
				t.Errorf("%s links %s: %t", relative(p.ImportPath), sdk, linked)
			}
		}
	}
	if checked != len(sdks)+2 {
		t.Errorf("%d packages were checked", checked)
	}
}
