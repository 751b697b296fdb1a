package textfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// ReadSetting is like [Read], for a file whose path comes from a setting such as
// "--key". Its errors name the setting and never the path, because people sometimes
// pass the key or token itself by mistake. Once it has succeeded, the path is known
// to be a file's name, and later errors may quote it.
func ReadSetting(setting, path string) ([]byte, error) {
	text, err := Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the file that %s names: %w", setting, WithoutPath(err))
	}
	return text, nil
}

// ParseSetting reads a file as [ReadSetting] does, and parses its text.
func ParseSetting[T any](setting, path string, parse func([]byte) (T, error)) (T, error) {
	var none T
	text, err := ReadSetting(setting, path)
	if err != nil {
		return none, err
	}
	parsed, err := parse(text)
	if err != nil {
		return none, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}

// WithoutPath returns the cause of a failed file operation without the file's
// name. [errors.Is] still finds causes such as [fs.ErrNotExist] in it.
func WithoutPath(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	if linkError, ok := errors.AsType[*os.LinkError](err); ok {
		return linkError.Err
	}
	return err
}
