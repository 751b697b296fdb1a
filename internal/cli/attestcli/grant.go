package attestcli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/signer/sidecar"
	"github.com/verifierd/verifierd/internal/textfile"
)

const (
	sidecarTimeout = 30 * time.Second
	maxAnswerBytes = 16 << 10
)

type grantOptions struct {
	request                   sidecar.GrantRequest
	parent, listen, tokenFile string
	lifetime                  time.Duration
}

func newGrant() *cobra.Command {
	var o grantOptions
	cmd := &cobra.Command{
		Use:   "grant --parent FILE --to DEPLOYER",
		Short: "Let another deployer sign under one of your receipts",
		Long: `Ask your running sidecar for a grant, and print it. Send it to the child with
the task and the bundle, and to nobody else.`,
		Example: "  attest grant --parent plan.json --to globex --system writer",
		Args:    setting.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.parent, "parent", "", "bundle `FILE` whose leaf delegates")
	flags.StringVar(&o.request.Deployer, "to", "", "the child's `DEPLOYER`")
	flags.StringVar(&o.request.SystemID, "system", "", "`NAME` of the child's agent (default any)")
	flags.DurationVar(&o.lifetime, "lifetime", attest.DefaultGrantLifetime, "how long the grant lasts")
	o.request.Uses = flags.Int("uses", 1, "how many child receipts the grant allows")
	flags.StringVar(&o.listen, "listen", defaultListen, "loopback `ADDRESS` that your sidecar listens on")
	flags.StringVar(&o.tokenFile, "token-file", defaultTokenFile, "`FILE` with its token, unless $"+tokenVariable+" is set")
	setting.Require(cmd, "parent", "to")
	setting.Attest.Bind(cmd, "listen", "token-file")
	return cmd
}

func (o *grantOptions) run(cmd *cobra.Command) (err error) {
	o.request.Parent, err = readChain(o.parent)
	if err != nil {
		return err
	}
	o.request.LifetimeSeconds = new(int64(o.lifetime / time.Second))
	response, err := o.post(cmd.Context())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body := io.LimitReader(response.Body, maxAnswerBytes)
	if response.StatusCode != http.StatusOK {
		var problem api.Problem
		_ = json.UnmarshalRead(body, &problem) // Without a readable problem, the status is reported.
		return fmt.Errorf("the sidecar gave no grant: %s", cmp.Or(problem.Detail, response.Status))
	}
	var grant attest.Grant
	if err := json.UnmarshalRead(body, &grant); err != nil || grant.Token == "" {
		return fmt.Errorf("%s did not answer with a grant", o.listen)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), textfile.Safe(grant.Token))
	return err
}

func (o *grantOptions) post(ctx context.Context) (*http.Response, error) {
	address, err := sidecar.Loopback(o.listen)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	token, err := readToken(o.tokenFile)
	if err != nil {
		return nil, fmt.Errorf("get the sidecar's token: %w", err)
	}
	body, err := json.Marshal(o.request)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/grants", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := (&http.Client{Timeout: sidecarTimeout}).Do(request)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the sidecar (is attest serve running?): %w", err)
	}
	return response, nil
}
