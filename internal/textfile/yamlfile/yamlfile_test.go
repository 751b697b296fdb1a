package yamlfile

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

type config struct {
	Name  string   `json:"name"`
	Limit int      `json:"limit"`
	On    bool     `json:"on"`
	Tools []string `json:"tools"`
}

func TestEveryFormGivesTheSameValue(t *testing.T) {
	want := config{Name: "no", Limit: 10, On: true, Tools: []string{"no", "2027-01-04", "!😀"}}
	const block = "# A comment.\nname: &n no\nlimit: 10\non: True\ntools:\n  - *n\n  - 2027-01-04\n  - '!😀'\n"
	for _, text := range []string{
		block,
		"\uFEFF" + strings.ReplaceAll(block, "\n", "\r\n"),
		"---\n" + block + "---\n",
		"{\n\t\"name\": \"no\", \"limit\": 10, \"on\": true, \"tools\": [\"no\", \"2027-01-04\", \"!\\ud83d\\ude00\"]}",
	} {
		got, err := Parse[config]([]byte(text))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
}

func TestAmbiguousFilesAreRefused(t *testing.T) {
	bomb := "a0: &a0 " + strings.Repeat("x", 1000) + "\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"# nothing\n":                      "empty",
		"tools:\n  # - wire\n":             "a value is missing",
		"colour: x":                        "colour",
		"name: a\nname: b":                 `line 2, column 1: the member "name" appears twice`,
		`{"name": "a", "name": "b"}`:       "twice",
		"name: a\n---\nname: b":            "2 documents",
		"limit: 010":                       "plain decimal",
		"limit: .inf":                      "plain decimal",
		"name: 1.10":                       "name",
		"name: !has(x)":                    "quotes",
		"name: ! has(x)":                   "quotes",
		"limit: 1\r\nname: &a ! has(x)":    "quotes",
		"tools: [é, ! x]":                  "quotes",
		"tools: ['a\u2028b']\nname: ! x\n": "quotes",
		"<<: {name: x}":                    "merge keys",
		"tools: &a [*a]":                   "line 1",
		"name: [":                          "not valid YAML",
		bomb:                               "expands",
	} {
		_, err := Parse[config]([]byte(text))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gives %.200v, want %q", text, err, want)
		}
	}
}

func FuzzDocuments(f *testing.F) {
	f.Add([]byte("a: &x [1, true, ~]\nb: *x\n---\n- ! c\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		documents, _ := Documents(text)
		for _, document := range documents {
			if !document.IsValid() {
				t.Errorf("%q gives invalid JSON: %s", text, document)
			}
		}
	})
}
