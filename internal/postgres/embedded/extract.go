package embedded

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// extract unpacks an archive within dir, and returns the name of its top directory.
func extract(archive io.Reader, dir string) (top string, err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return "", err
	}
	for entries := tar.NewReader(unzipped); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) && top != "" {
			return top, nil
		}
		if err != nil {
			return "", err
		}
		name := filepath.Clean(header.Name)
		if err := extractEntry(root, name, header, entries); err != nil {
			return "", fmt.Errorf("%s: %w", header.Name, err)
		}
		if first, _, nested := strings.Cut(name, "/"); nested {
			top = first
		}
	}
}

// extractEntry unpacks one entry. It sets the modes itself, so that files are readable whatever
// the umask, and are never setuid.
func extractEntry(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	if !filepath.IsLocal(name) {
		return errors.New("the path leaves the archive")
	}
	dir := filepath.Dir(name)
	if header.Typeflag == tar.TypeDir {
		dir = name
	}
	if err := root.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for parent := dir; parent != "."; parent = filepath.Dir(parent) {
		if err := root.Chmod(parent, 0o755); err != nil {
			return err
		}
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return nil
	case tar.TypeLink:
		return root.Link(header.Linkname, name)
	case tar.TypeSymlink:
		if filepath.IsAbs(header.Linkname) || !filepath.IsLocal(filepath.Join(dir, header.Linkname)) {
			return errors.New("the link leaves the archive")
		}
		return root.Symlink(header.Linkname, name)
	case tar.TypeReg:
		file, err := root.Create(name)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Chmod(0o644|os.FileMode(header.Mode)&0o111), file.Sync(), file.Close())
	default:
		return errors.New("neither a file, a directory nor a link")
	}
}
