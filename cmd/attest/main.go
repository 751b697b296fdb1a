// Command attest signs receipts for a deployer's agents.
package main

import (
	"os"

	"github.com/verifierd/verifierd/internal/cli/attestcli"
)

func main() { os.Exit(attestcli.Main()) }
