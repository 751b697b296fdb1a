// Command verifierd verifies the receipts of AI agents' outputs.
package main

import (
	"os"

	"github.com/verifierd/verifierd/internal/cli/verifierdcli"
)

func main() { os.Exit(verifierdcli.Main()) }
