package attestcli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/digest"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

type signOptions struct {
	identity
	statement                         attest.Statement
	output, parent, attributes, grant string
	joins                             []string
	parentID                          *receipt.Hash
	deposit                           bool
}

func newSign() *cobra.Command {
	var o signOptions
	cmd := &cobra.Command{
		Use:   "sign --key FILE --deployer NAME --system NAME --output FILE",
		Short: "Sign an output, and print its bundle",
		Long: `Sign what an agent released, and print the bundle to hand on with it.

The output is hashed byte for byte, so a consumer must get exactly those bytes.
Under another deployer's receipt, signing needs a grant from that deployer and
the address of its sidecar. One FILE may be - for standard input.
--parent-id and --deposit call $VERIFIERD_URL with $VERIFIERD_TOKEN. If
$VERIFIERD_CA_FILE is set, its certificates are trusted instead of the system's.`,
		Example: `  attest sign --key acme.key --deployer acme --system planner --output plan.txt > plan.json
  attest sign --key acme.key --deployer acme --system writer --output text.txt --parent plan.json
  ATTEST_GRANT=... attest sign --key globex.key --deployer globex --system writer --output text.txt \
      --parent plan.json --partner acme=https://attest.acme.example:8472`,
		Args: setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	st := &o.statement
	flags.SortFlags = false
	flags.StringVar(&st.System, "system", "", "`NAME` of the agent")
	flags.StringVar(&o.output, "output", "", "`FILE` with the bytes that the agent released")
	flags.Func("output-sha256", "SHA-256 of the output in `HEX`, instead of --output", hashInto(&st.OutputHash))
	flags.StringVar(&o.parent, "parent", "", "bundle `FILE` to extend")
	flags.Func("parent-id", "`ID` of a receipt to fetch from verifierd and extend", hashInto(&o.parentID))
	flags.BoolVar(&o.deposit, "deposit", false, "send the bundle, but not the output, to verifierd as evidence")
	flags.StringArrayVar(&o.joins, "join", nil, "bundle `FILE` of a branch or an answer that this output used; repeatable")
	flags.StringVar(&o.grant, "grant", "", "the parent's `GRANT`; other users can see a flag, so prefer the variable")
	o.addFlags(cmd)
	o.addPayloadFlags(cmd)
	setting.Require(cmd, "system")
	setting.Attest.Bind(cmd, "grant")
	cmd.MarkFlagsOneRequired("output", "output-sha256")
	cmd.MarkFlagsMutuallyExclusive("output", "output-sha256")
	cmd.MarkFlagsMutuallyExclusive("parent", "parent-id")
	return cmd
}

func (o *signOptions) addPayloadFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	st := &o.statement
	flags.StringVar(&st.Instance, "instance", "", "`NAME` of this run of the agent (default random)")
	flags.DurationVar(&st.Lifetime, "lifetime", attest.DefaultLifetime, "how long the receipt is valid")
	flags.StringArrayVar(&st.Audience, "audience", nil, "`NAME` of a consumer that may accept the output; repeatable (default any)")
	flags.StringVar(&st.Context.RequestID, "request-id", "", "`NAME` of the request served")
	flags.StringVar(&st.Context.TraceID, "trace-id", "", "`NAME` of its trace")
	flags.StringVar(&st.Context.TenantID, "tenant-id", "", "`NAME` of its tenant")
	flags.StringVar(&st.Context.ActorID, "actor-id", "", "`NAME` of the actor who made the request")
	flags.StringVar(&o.attributes, "attributes", "", "`FILE` with a JSON object to sign in clear")
	st.MaxChildren = flags.Int64("max-children", 0, "maximum number of children of the receipt (default no limit)")
	flags.StringArrayVar(&st.Certifications, "certification", nil, "`NAME` of a certification; repeatable")
	flags.Int64Var(&st.IncidentCount, "incident-count", 0, "number of incidents to declare")
	flags.Func("prev-turn-hash", "digest of the previous turn, in `HEX`", hashInto(&st.PrevTurnHash))
	setting.Choice(cmd, "binding-scope", "`SCOPE` of the receipt (default per_turn)",
		[]receipt.Scope{receipt.PerSession, receipt.PerTurn, receipt.PerToolCall}, setting.Into(&st.Scope))
	setting.Choice(cmd, "lifecycle", "`EVENT` that made this instance (default new)",
		[]receipt.LifecycleEvent{receipt.LifecycleNew, receipt.LifecycleReload, receipt.LifecycleBranch, receipt.LifecycleComposite, receipt.LifecycleFineTune},
		setting.Into(&st.Lifecycle.Event))
	flags.Int64Var(&st.Lifecycle.BranchIndex, "branch-index", 0, "which branch this is, with --lifecycle branch (default 1)")
	setting.Choice(cmd, "design", "`DESIGN` of the link (default signed_dag across deployers, else linked_list)",
		[]receipt.Design{receipt.LinkedList, receipt.Merkle, receipt.SignedDAG}, setting.Into(&st.Design))
	setting.Choice(cmd, "schema-version", "`VERSION` to write (default v2-jcs)",
		[]receipt.Version{receipt.V2JCS, receipt.V2}, setting.Into(&st.Version))
}

func hashInto(target **receipt.Hash) func(string) error {
	return func(text string) error {
		*target = new(receipt.Hash)
		return (*target).UnmarshalText([]byte(text))
	}
}

func (o *signOptions) run(cmd *cobra.Command) error {
	st := &o.statement
	if !cmd.Flags().Changed("max-children") {
		st.MaxChildren = nil
	}
	if st.Lifetime <= 0 {
		return errors.New("--lifetime must be positive")
	}
	files := slices.Concat([]string{o.key, o.output, o.parent, o.attributes}, o.joins, o.olderKeys)
	if first := slices.Index(files, "-"); first >= 0 && slices.Contains(files[first+1:], "-") {
		return errors.New("only one file can be standard input")
	}
	signer, partners, err := o.load()
	if err != nil {
		return err
	}
	if err := o.readFiles(); err != nil {
		return err
	}
	var service *client.Client
	if o.deposit || o.parentID != nil {
		service, err = connect(cmd)
		if err != nil {
			return err
		}
	}
	if o.parentID != nil {
		st.Parent, err = fetchParent(cmd.Context(), service, *o.parentID)
		if err != nil {
			return err
		}
	}
	chain, bundle, err := signWithGrant(cmd.Context(), signer, partners, *st, o.grant)
	if err != nil {
		return err
	}
	if o.deposit {
		if err := deposit(cmd.Context(), service, api.Request{Bundle: chain.Bundle()}); err != nil {
			return err
		}
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", escapeNonASCII(bundle))
	return err
}

// signWithGrant signs a statement, and returns the extended chain and its JSON. If grant
// is not empty, it is used to ask the parent's deployer for a co-signature.
func signWithGrant(ctx context.Context, signer *attest.Signer, partners sidecar.Partners, st attest.Statement, grant string) (chain *attest.Chain, bundle []byte, err error) {
	if grant != "" {
		st.CoSigners, err = partners.Consent(st.Parent, grant)
		if err != nil {
			return nil, nil, err
		}
	}
	chain, err = signer.Sign(ctx, st)
	if err != nil {
		return nil, nil, err
	}
	bundle, err = chain.MarshalJSON()
	return chain, bundle, err
}

func (o *signOptions) readFiles() (err error) {
	st := &o.statement
	if o.parent != "" {
		st.Parent, err = readChain(o.parent)
		if err != nil {
			return err
		}
	}
	st.Joins = make([]*attest.Chain, len(o.joins))
	for i, path := range o.joins {
		st.Joins[i], err = readChain(path)
		if err != nil {
			return err
		}
	}
	if o.attributes != "" {
		st.Attributes, err = textfile.Read(o.attributes)
		if err != nil {
			return err
		}
		if _, err := receipt.Canonical(st.Attributes, receipt.V2JCS); err != nil {
			return fmt.Errorf("%s: %w", o.attributes, err)
		}
	}
	if o.output != "" {
		sum, err := digest.File(o.output)
		if err != nil {
			return err
		}
		st.OutputHash = &sum
	}
	return nil
}

func readChain(path string) (*attest.Chain, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	chain, err := attest.ParseChain(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return chain, nil
}

// escapeNonASCII rewrites JSON as pure ASCII. Its meaning does not change, so the
// signatures stay valid. The result cannot control a terminal, and survives a shell that
// re-encodes redirected output.
func escapeNonASCII(compactJSON []byte) []byte {
	escaped := make([]byte, 0, len(compactJSON))
	for _, unit := range utf16.Encode([]rune(string(compactJSON))) {
		if unit < 0x7F {
			escaped = append(escaped, byte(unit))
		} else {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}
