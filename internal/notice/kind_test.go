package notice

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// declaredKinds reads the constants of type Kind, by name.
func declaredKinds(t *testing.T) map[string]Kind {
	file, err := parser.ParseFile(token.NewFileSet(), "kind.go", nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	kinds := map[string]Kind{}
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok && spec.Type != nil && spec.Type.(*ast.Ident).Name == "Kind" {
			value, _ := strconv.Unquote(spec.Values[0].(*ast.BasicLit).Value)
			kinds[spec.Names[0].Name] = Kind(value)
		}
	}
	return kinds
}

func contents(t *testing.T, patterns ...string) string {
	var all strings.Builder
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			if !strings.HasSuffix(path, "_test.go") {
				all.Write(text)
			}
		}
	}
	return all.String()
}

func TestEachKindHasAWholeRowASourceAndAPlaceInTheManual(t *testing.T) {
	kinds := declaredKinds(t)
	if len(kinds) != len(Kinds) {
		t.Errorf("%d kinds are declared, and %d have a row", len(kinds), len(Kinds))
	}
	sources, manual := contents(t, "aws.go", "notice.go", "../fleet/*.go"), contents(t, "../../docs/*.md")
	for name, kind := range kinds {
		row := Kinds[kind]
		for part, there := range map[string]bool{
			"Action": row.Action != nil, "Expiry": row.Expiry != nil, "Supersedes": row.Supersedes != nil, "Describe": row.Describe != nil,
			"NTH's names":             row.NTH.Kind != "" && row.NTH.Reason != "" && row.NTH.IDPrefix != "",
			"one pace":                !row.Urgent || !row.Voluntary,
			"an event or a Source":    regexp.MustCompile(`(Kind: |Kind, n.Start = |return |notice\.|ING": +)` + name + `\b`).MatchString(sources),
			"a mention in the manual": strings.Contains(manual, "`"+string(kind)+"`"),
		} {
			if !there {
				t.Errorf("%s lacks %s", name, part)
			}
		}
	}
}

func TestUnknownKindOverridesNoBudget(t *testing.T) {
	if n := (Notice{Kind: "new", Start: time.Now()}); n.Firm() || n.Kind.Interrupts() || n.Describe() != "" {
		t.Errorf("%+v counts", n)
	}
}
