package textfile_test

import (
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/textfile"
)

func TestATokenIsReadAsPeopleSaveIt(t *testing.T) {
	for _, text := range []string{"s3cret", "s3cret\n", " s3cret\r\n", "\uFEFFs3cret\r\n", `"s3cret"`, "\uFEFF's3cret'\n"} {
		if token, err := textfile.ParseToken(text); token != "s3cret" || err != nil {
			t.Errorf("%q gave %q, %v", text, token, err)
		}
	}
}

func TestAnUnusableTokenIsNamedButNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"":               "empty",
		"\uFEFF\"\"\n":   "empty",
		"s3cret\ns3cret": "one line",
		"\xff\xfes3cret": "byte-order mark",
	} {
		if _, err := textfile.ParseToken(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
