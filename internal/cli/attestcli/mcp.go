package attestcli

import (
	"context"
	"errors"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/cli/mcp"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/receipt"
)

// A certifier signs for one agent. The agent's identity comes from flags, so that the
// model cannot claim to be another agent.
type certifier struct {
	identity
	statement attest.Statement
	retain    bool

	signer  *attest.Signer
	parents sidecar.Partners
	service *client.Client
}

func newMCP() *cobra.Command {
	var c certifier
	cmd := &cobra.Command{
		Use:   "mcp --key FILE --deployer NAME --system NAME",
		Short: "Let an agent certify its decisions, over MCP on standard input and output",
		Long: `Offer the tool certify_decision, which signs an output and deposits the receipt
with the service at $VERIFIERD_URL, using $VERIFIERD_TOKEN. If $VERIFIERD_CA_FILE
is set, its certificates are trusted instead of the system's.`,
		Args: setting.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.serve(cmd) },
	}
	flags := cmd.Flags()
	st := &c.statement
	flags.SortFlags = false
	flags.StringVar(&st.System, "system", "", "`NAME` of the agent")
	flags.StringVar(&st.Context.TenantID, "tenant-id", "", "`NAME` of its tenant")
	flags.DurationVar(&st.Lifetime, "lifetime", attest.DefaultLifetime, "how long each receipt is valid")
	flags.BoolVar(&c.retain, "retain", false, "have the service keep each output, for replay; otherwise it gets only the digest")
	c.addFlags(cmd)
	setting.Require(cmd, "system")
	return cmd
}

func (c *certifier) serve(cmd *cobra.Command) (err error) {
	if c.statement.Lifetime <= 0 {
		return errors.New("--lifetime must be positive")
	}
	c.signer, c.parents, err = c.load()
	if err != nil {
		return err
	}
	c.service, err = connect(cmd)
	if err != nil {
		return err
	}
	server := mcp.NewServer("attest")
	mcp.Add(server, mcp.Tool{
		Name:        "certify_decision",
		Description: "Sign an output as this agent's, and deposit the receipt as evidence. Hand on the bundle with exactly that output.",
	}, c.certify)
	return server.Serve(cmd.Context())
}

type certifyArguments struct {
	Output          *string         `json:"output,omitzero" jsonschema:"The exact text that you release. Give this or output_json."`
	OutputJSON      *mcp.JSONOutput `json:"output_json,omitzero" jsonschema:"The JSON value that you release. Its RFC 8785 form is signed, so it still verifies after being encoded again."`
	ParentReceiptID *receipt.Hash   `json:"parent_receipt_id,omitzero" jsonschema:"The stored receipt of the decision or task that led to this one."`
	Grant           string          `json:"grant,omitzero" jsonschema:"The grant that came with the task, if the parent is another deployer's."`
	RequestID       string          `json:"request_id,omitzero" jsonschema:"The request that this serves."`
	TraceID         string          `json:"trace_id,omitzero"`
	Audience        []string        `json:"audience,omitzero" jsonschema:"The only consumers that may accept the output."`
	Terms           *receipt.Terms  `json:"terms,omitzero" jsonschema:"What all work that follows from this decision must keep to: the other deployers that may take part, the tools that may be called, and how often it may be passed to another deployer. An empty list allows nothing."`
	Attributes      jsontext.Value  `json:"attributes,omitzero" jsonschema:"These are signed in clear and stored permanently, so include no secrets or personal data."`
}

// output returns the bytes to sign.
func (in *certifyArguments) output() ([]byte, error) {
	switch {
	case in.Output != nil && in.OutputJSON != nil:
		return nil, errors.New("give output or output_json, not both")
	case in.Output != nil:
		return []byte(*in.Output), nil
	case in.OutputJSON != nil:
		return in.OutputJSON.Canonical, nil
	}
	return nil, errors.New("output is missing: give it or output_json")
}

func (c *certifier) certify(ctx context.Context, in certifyArguments) (result mcp.Result, err error) {
	st := c.statement
	st.Output, err = in.output()
	if err != nil {
		return result, err
	}
	st.Audience = in.Audience
	st.Terms = in.Terms
	st.Attributes = in.Attributes
	st.Context.RequestID = in.RequestID
	st.Context.TraceID = in.TraceID
	if in.ParentReceiptID != nil {
		st.Parent, err = fetchParent(ctx, c.service, *in.ParentReceiptID)
		if err != nil {
			return result, err
		}
	}
	chain, bundle, err := signWithGrant(ctx, c.signer, c.parents, st, in.Grant)
	if err != nil {
		return result, err
	}
	request := api.Request{Bundle: chain.Bundle()}
	if c.retain {
		request.Output = new(string(st.Output))
		request.Retain = true
	}
	return mcp.Result{
		Summary:   "Signed and deposited. Pass receipt_id as the parent_receipt_id of a decision that follows from this one.",
		Findings:  map[string]any{"receipt_id": chain.Leaf().ID},
		Untrusted: map[string]string{"bundle": string(bundle)},
	}, deposit(ctx, c.service, request)
}
