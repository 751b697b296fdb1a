package embedded

import (
	"context"
	"errors"
	"log/slog"
)

func download(context.Context, int, *slog.Logger) error {
	return errors.New("no build is known for this platform")
}

func downloaded() []string { return nil }
