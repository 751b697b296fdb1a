package textfile_test

import (
	"bytes"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/verifierd/verifierd/internal/textfile"
)

func TestPEMIsReadAsPeoplePasteIt(t *testing.T) {
	content := bytes.Repeat([]byte("key"), 40)
	clean := string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: content}))
	for _, lineEnd := range []string{"\n", "\r\n", "\r", `\n`, `\r\n`} {
		for _, indent := range []string{"", "    ", "\t"} {
			for _, quote := range []string{"", `"`, "'"} {
				text := indent + quote + strings.ReplaceAll(clean, "\n", lineEnd+indent) + quote
				if block, _ := pem.Decode(textfile.CleanPEM([]byte(text))); block == nil || !bytes.Equal(block.Bytes, content) {
					t.Errorf("%q gave %v", text, block)
				}
			}
		}
	}
}
