// Command verifierd verifies the receipts of AI agents' outputs.
package main

import (
	"os"

	"github.com/verifierd/verifierd/internal/cli"
)

func main() { os.Exit(cli.Main()) }
