package attestcli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

type signOptions struct {
	identity
	statement                   attest.Statement
	output                      content
	parent, attributes, grant   string
	joins, answers, delegations []string
	httpRequest                 receipt.HTTPRequest
	parentID                    *receipt.Hash
	terms                       termsFlags
	deposit, closeTurn          bool
}

func newSign() *cobra.Command {
	var o signOptions
	cmd := &cobra.Command{
		Use:   "sign --key KEY --deployer NAME --system NAME --output FILE",
		Short: "Sign an output, and print its bundle",
		Long: `Sign what an agent released, and print the bundle to hand on with it.

The output is hashed byte for byte, so a consumer must get exactly those bytes.
To work for another deployer, begin with attest accept, and answer with --close-turn.
Without a delegation, signing under another deployer's receipt needs its grant and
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
	o.output.addFlags(cmd, "output", "`FILE` with the bytes that the agent released")
	flags.StringVar(&o.parent, "parent", "", "bundle `FILE` to extend")
	flags.Func("parent-id", "`ID` of a receipt to fetch from verifierd and extend", hashInto(&o.parentID))
	flags.BoolVar(&o.deposit, "deposit", false, "send the bundle, but not the output, to verifierd as evidence")
	flags.StringArrayVar(&o.joins, "join", nil, "bundle `FILE` of a branch that this output used; repeatable")
	flags.StringArrayVar(&o.answers, "answer", nil, "bundle `FILE` of a child's answer that this output used; repeatable")
	flags.StringArrayVar(&o.delegations, "answer-to", nil, "`FILE` with the delegation whose turn that answer must close; one for each --answer")
	flags.BoolVar(&o.closeTurn, "close-turn", false, "sign the output of the parent's open turn, such as one that attest accept began")
	flags.StringVar(&o.grant, "grant", "", "the parent's `GRANT`; other users can see a flag, so prefer the variable")
	o.addFlags(cmd)
	o.addPayloadFlags(cmd)
	setting.Require(cmd, "system")
	setting.Attest.Bind(cmd, "grant")
	cmd.MarkFlagsMutuallyExclusive("parent", "parent-id")
	return cmd
}

func (o *signOptions) addPayloadFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	st := &o.statement
	flags.StringVar(&st.Instance, "instance", "", "`NAME` of this run of the agent (default random)")
	flags.DurationVar(&st.Lifetime, "lifetime", attest.DefaultLifetime, "how long the receipt is valid")
	flags.StringArrayVar(&st.Audience, "audience", nil, "`NAME` of a consumer that may accept the output; repeatable (default any)")
	addContextFlags(cmd, &st.Context)
	flags.StringVar(&o.attributes, "attributes", "", "`FILE` with a JSON object to sign in clear")
	flags.StringVar(&o.httpRequest.Method, "http-method", "", "`METHOD` of the HTTP request in which a guard may take the output")
	flags.StringVar(&o.httpRequest.Target, "http-target", "", "that request's `PATH` and query, such as /refunds?notify=1, which are signed in clear")
	flags.StringVar(&o.httpRequest.ContentType, "http-content-type", "", "media `TYPE` that the guard gives to the output")
	cmd.MarkFlagsRequiredTogether("http-method", "http-target")
	st.MaxChildren = flags.Int64("max-children", 0, "maximum number of children of the receipt (default no limit)")
	o.terms.addFlags(cmd)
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

func addContextFlags(cmd *cobra.Command, into *receipt.Context) {
	flags := cmd.Flags()
	flags.StringVar(&into.RequestID, "request-id", "", "`NAME` of the request served")
	flags.StringVar(&into.TraceID, "trace-id", "", "`NAME` of its trace")
	flags.StringVar(&into.TenantID, "tenant-id", "", "`NAME` of its tenant")
	flags.StringVar(&into.ActorID, "actor-id", "", "`NAME` of the actor who made the request")
}

func (o *signOptions) run(cmd *cobra.Command) error {
	st := &o.statement
	if !cmd.Flags().Changed("max-children") {
		st.MaxChildren = nil
	}
	st.Terms = o.terms.terms()
	if st.Lifetime <= 0 {
		return errors.New("--lifetime must be positive")
	}
	if o.closeTurn {
		st.Event = &receipt.Event{Type: receipt.EventOutput}
		if !cmd.Flags().Changed("lifetime") {
			st.Lifetime = 0 // The turn's input gives the default.
		}
	}
	if len(o.answers) != len(o.delegations) {
		return errors.New("each --answer needs one --answer-to, in the same order")
	}
	files := []string{o.output.file, o.output.jsonFile, o.parent, o.attributes}
	if err := checkOneStandardInput(o.keyFiles(), files, o.joins, o.answers, o.delegations); err != nil {
		return err
	}
	signer, partners, err := o.load()
	if err != nil {
		return err
	}
	if err := o.readFiles(); err != nil {
		return err
	}
	if flags := cmd.Flags(); flags.Changed("http-method") || flags.Changed("http-content-type") {
		st.Attributes, err = o.httpRequest.AddTo(st.Attributes)
		if err != nil {
			return fmt.Errorf("an --http flag is wrong: %w", err)
		}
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
	chain, _, err := signWithGrant(cmd.Context(), signer, partners, *st, o.grant)
	if err != nil {
		return err
	}
	if o.deposit {
		if err := deposit(cmd.Context(), service, api.Request{Bundle: chain.Bundle()}); err != nil {
			return err
		}
	}
	return printJSON(cmd, chain)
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
	st.Answers = make([]attest.Answer, len(o.answers))
	for i, path := range o.answers {
		st.Answers[i].Chain, err = readChain(path)
		if err != nil {
			return err
		}
		st.Answers[i].Delegation, err = parseFile(o.delegations[i], attest.ParseDelegation)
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
	st.OutputHash, err = o.output.hash()
	return err
}

func readChain(path string) (*attest.Chain, error) { return parseFile(path, attest.ParseChain) }

// parseFile reads and parses a text file, and names it in a parser's error.
func parseFile[T any](path string, parse func([]byte) (*T, error)) (*T, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	parsed, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return parsed, nil
}
