package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAKeyGivenInPlaceOfItsFileNameIsNotEchoed(t *testing.T) {
	const secret = "TUM0Q0FRQXdCUVlESzJWd0JDSUVJ"
	file := filepath.Join(t.TempDir(), "tls.pem")
	if err := os.WriteFile(file, []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	for flag, config := range map[string]*Config{
		"--tls-cert": {TLSCertFile: secret, TLSKeyFile: file},
		"--tls-key":  {TLSCertFile: file, TLSKeyFile: secret},
	} {
		_, err := loadCertificate(config)
		if err == nil || !strings.Contains(err.Error(), flag) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
