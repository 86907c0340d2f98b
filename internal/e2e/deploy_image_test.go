package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// No test builds the image, so this holds what would most likely break it.
func TestTheDockerfileKeepsUpWithTheSource(t *testing.T) {
	t.Parallel()
	dockerfile, copied := readText(deployFile(t, "Dockerfile")), strings.Fields(readText(deployFile(t, "Dockerfile.dockerignore")))
	for path := range strings.FieldsSeq(runTool(t, "go", "list", "-C", Root(t), "-deps", "./cmd/sluice").Stdout) {
		if inside, ok := strings.CutPrefix(path, module+"/"); ok {
			if folder, _, _ := strings.Cut(inside, "/"); !slices.Contains(copied, "!"+folder) {
				t.Errorf("Dockerfile.dockerignore keeps %s from the build", inside)
			}
		}
	}
	goVersion := regexp.MustCompile(`(?m)^go (\d+\.\d+)`).FindStringSubmatch(readText(Root(t), "go.mod"))[1]
	equal(t, "stages on Go "+goVersion, strings.Count(dockerfile, " golang:"+goVersion+"-"), strings.Count(dockerfile, " golang:"))
	equal(t, "images that are not root's", strings.Count(dockerfile, "\nUSER 65532:65532\n"), strings.Count(dockerfile, "\nENTRYPOINT "))
}
