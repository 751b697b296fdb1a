package textfile_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/textfile"
)

func TestReadSettingNamesTheSettingAndNotItsValue(t *testing.T) {
	const secret = "s3cr3t"
	for _, value := range []string{secret, "a/" + secret, strings.Repeat(secret, 100), secret + "\x00", "-----BEGIN PRIVATE KEY-----\n" + secret} {
		_, err := textfile.ReadSetting("--key", value)
		if err == nil || !strings.Contains(err.Error(), "--key") || strings.Contains(err.Error(), secret) {
			t.Errorf("for %q got the error %v", value, err)
		}
	}
	if _, err := textfile.ReadSetting("--key", secret); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}

	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte("\ufefftext"), 0o600); err != nil {
		t.Fatal(err)
	}
	if text, err := textfile.ReadSetting("--key", path); err != nil || string(text) != "text" {
		t.Errorf("read %q, %v", text, err)
	}
}
