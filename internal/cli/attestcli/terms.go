package attestcli

import (
	"strconv"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/receipt"
)

// termsFlags holds the flags that set a receipt's terms.
type termsFlags struct{ given receipt.Terms }

func (f *termsFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.given.AllowedDeployers, "allowed-deployers", nil, "`NAMES` of the only other deployers that may work below, with commas between (default any)")
	flags.StringSliceVar(&f.given.AllowedTools, "allowed-tools", nil, "`NAMES` of the only tools that may be called below; an empty value allows none (default any)")
	flags.Func("max-hops", "the greatest `NUMBER` of times that the work may be passed on to another deployer (default no limit)", func(text string) error {
		hops, err := strconv.ParseInt(text, 10, 64)
		f.given.MaxHops = &hops
		return err
	})
}

// terms returns nil if none of the flags was given.
func (f *termsFlags) terms() *receipt.Terms {
	if f.given.AllowedDeployers == nil && f.given.AllowedTools == nil && f.given.MaxHops == nil {
		return nil
	}
	return &f.given
}
