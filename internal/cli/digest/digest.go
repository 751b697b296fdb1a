// Package digest reads and hashes the output files that the commands sign and verify.
package digest

import (
	"crypto/sha256"
	"fmt"
	"io"

	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

// File returns the SHA-256 of a file's exact bytes, without holding them in memory.
// The path "-" means standard input.
func File(path string) (receipt.Hash, error) {
	file, err := textfile.Open(path)
	if err != nil {
		return receipt.Hash{}, err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return receipt.Hash{}, fmt.Errorf("hash the file: %w", err)
	}
	return receipt.Hash(hash.Sum(nil)), nil
}

// ReadJSON returns the bytes that are signed for the JSON value in a file, which are its
// RFC 8785 form. The file may be in any encoding that [textfile.Read] accepts.
func ReadJSON(path string) ([]byte, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	canonical, err := receipt.CanonicalJSON(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return canonical, nil
}
