package docs

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir/engine"
	"github.com/weir/weir/internal/testing/testenv"
)

const (
	module  = "github.com/weir/weir"
	recipes = "docs/recipes.md"
)

// importable are the packages that a snippet may use, by name.
var importable = map[string]string{
	"context": "context", "errors": "errors", "fmt": "fmt", "log": "log", "time": "time", "http": "net/http", "netip": "net/netip",
	"grpc": "google.golang.org/grpc", "redis": "github.com/redis/go-redis/v9",
	"weir": module, "engine": module + "/engine", "freqcap": module + "/freqcap", "weirhttp": module + "/weirhttp",
	"weirgrpc": module + "/contrib/weirgrpc", "weirredis": module + "/contrib/weirredis",
}

// pages returns the text of every Markdown file, by its path in the repository.
func pages(t *testing.T) map[string]string {
	root, all := os.DirFS(testenv.Root(t)), map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/internals/*.md", "examples/*/*.md"} {
		names, err := fs.Glob(root, pattern)
		require.NoError(t, err)
		for _, name := range names {
			text, err := fs.ReadFile(root, name)
			require.NoError(t, err)
			all[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		}
	}
	require.Contains(t, all, "README.md")
	return all
}

func blocks(language string) *regexp.Regexp {
	return regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```")
}

func source(t *testing.T, name string) string {
	text, err := fs.ReadFile(os.DirFS(testenv.Root(t)), name)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// examples returns the bodies of a file's Examples.
func examples(t *testing.T, name string) (all []string) {
	for _, body := range regexp.MustCompile(`(?ms)^func Example\w*\(\) \{\n(.*?)^\}$`).FindAllStringSubmatch(source(t, name), -1) {
		assert.Regexp(t, "// (Output|Unordered output):", body[1])
		all = append(all, regexp.MustCompile(`(?m)^\t`).ReplaceAllString(body[1], ""))
	}
	require.NotEmpty(t, all)
	return all
}

func code(t *testing.T, page, language string) (all []string) {
	for _, block := range blocks(language).FindAllStringSubmatch(source(t, page), -1) {
		all = append(all, block[1])
	}
	require.NotEmpty(t, all)
	return all
}

// The recipes are run, as Examples, and not only compiled.
func TestRecipesAreTheExamples(t *testing.T) {
	assert.Equal(t, examples(t, "engine/example_recipes_test.go"), code(t, recipes, "go"))
}

func TestAdsShowsTestedCode(t *testing.T) {
	assert.Subset(t, examples(t, "freqcap/example_test.go"), code(t, "docs/ads.md", "go"))
	for _, policy := range code(t, "docs/ads.md", "yaml") {
		_, err := engine.ParsePolicy([]byte(policy))
		assert.NoError(t, err)
	}
}

// excerpted are the files whose Examples a snippet may quote from. Their own tests run them,
// which saves building each framework again in the snippets' workspace.
var excerpted = []string{
	"contrib/weirgin/example_test.go", "contrib/weirconnect/example_test.go", "contrib/weirotel/example_test.go",
	"verify/docs/routers_test.go", "engine/example_billing_test.go",
}

// Each other snippet is compiled as the body of a function, in a workspace with the modules.
func TestSnippetsCompile(t *testing.T) {
	dir, root, count := t.TempDir(), testenv.Root(t), 0
	var tested []string
	for _, name := range excerpted {
		tested = append(tested, examples(t, name)...)
	}
	for name, text := range pages(t) {
		if name == recipes {
			continue
		}
		for _, at := range blocks("go").FindAllStringSubmatchIndex(text, -1) {
			snippet, source := text[at[2]:at[3]], "package snippets\n"
			if isProgram(snippet) || slices.ContainsFunc(tested, func(example string) bool { return strings.Contains(example, snippet) }) {
				continue
			}
			for pkg, from := range importable {
				if regexp.MustCompile(`\b` + pkg + `\.[A-Z]`).MatchString(snippet) {
					source += fmt.Sprintf("import %q\n", from)
				}
			}
			source += fmt.Sprintf("func _() {\n//line %s:%d\n%s}\n", name, 1+strings.Count(text[:at[2]], "\n"), snippet)
			count++
			require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(count, ".go")), []byte(source), 0o600))
		}
	}
	require.Positive(t, count)
	workspace, err := os.ReadFile(filepath.Join(root, "contrib", "go.work"))
	require.NoError(t, err)
	pinned := regexp.MustCompile(`(v\S+) => \.\.`).FindSubmatch(workspace)
	require.NotNil(t, pinned)
	for _, args := range [][]string{
		{"mod", "init", "snippets"},
		{"work", "init", ".", root, filepath.Join(root, "contrib", "weirgrpc"), filepath.Join(root, "contrib", "weirredis")},
		{"work", "edit", "-replace", fmt.Sprintf("%s@%s=%s", module, pinned[1], root)},
		{"build", "."},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=", "GOFLAGS=")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
}

func isProgram(snippet string) bool { return strings.HasPrefix(snippet, "package main\n") }

func TestTheReadmesProgramPrintsWhatItSays(t *testing.T) {
	program := code(t, "README.md", "go")[0]
	require.True(t, isProgram(program))
	file := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(file, []byte(program), 0o600))
	out, err := exec.Command("go", "run", file).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NotEmpty(t, out)
	var comment string
	for line := range strings.Lines(string(out)) {
		comment += "\t// " + line
	}
	assert.Contains(t, program, "// Output:\n"+comment+"}")
}

// anchors returns those of a page's headings, as GitHub makes them.
func anchors(page string) (all []string) {
	punctuation := regexp.MustCompile(`[^\pL\pN_ -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestLinksLeadSomewhere(t *testing.T) {
	all, root := pages(t), os.DirFS(testenv.Root(t))
	for name, text := range all {
		for _, link := range regexp.MustCompile(`\]\(([^:)# ]*)#?([^:) ]*)\)`).FindAllStringSubmatch(text, -1) {
			target := name
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			_, err := fs.Stat(root, target)
			assert.NoError(t, err, "in %s", name)
			if link[2] != "" {
				assert.Contains(t, anchors(all[target]), link[2], "%s links to %s", name, target)
			}
		}
	}
}

func TestReadmeIsShort(t *testing.T) {
	assert.Less(t, strings.Count(pages(t)["README.md"], "\n"), 150)
}
