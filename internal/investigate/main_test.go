package investigate_test

import (
	"os"
	"testing"

	"github.com/verifierd/verifierd/internal/postgres/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
