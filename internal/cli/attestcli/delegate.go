package attestcli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/textfile"
	"github.com/verifierd/verifierd/receipt"
)

type delegateOptions struct {
	signingKeys
	task    attest.Task
	content content
	parent  string
	terms   termsFlags
}

func newDelegate() *cobra.Command {
	var o delegateOptions
	cmd := &cobra.Command{
		Use:   "delegate --key KEY --deployer NAME --parent FILE --to DEPLOYER --system NAME --task FILE",
		Short: "Hand a task to another deployer, and print the delegation",
		Long: `Write the child's input receipt for a task, co-sign it, and print the delegation.

Send it to the child with exactly the task's bytes, and keep a copy for
attest sign --answer-to. The child signs it with attest accept, and never calls back.

--allowed-deployers, --allowed-tools and --max-hops are terms that bind the child and
all below it. You and the child are always allowed, and hops count from the child.`,
		Example: "  attest delegate --key acme.key --deployer acme --parent plan.json --to globex --system writer --task task.txt > delegation.json",
		Args:    setting.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.parent, "parent", "", "bundle `FILE` whose leaf delegates")
	flags.StringVar(&o.task.Deployer, "to", "", "the child's `DEPLOYER`")
	flags.StringVar(&o.task.System, "system", "", "`NAME` of the child's agent")
	o.content.addFlags(cmd, "task", "`FILE` with the bytes of the task")
	flags.DurationVar(&o.task.Lifetime, "lifetime", attest.DefaultLifetime, "how long the whole task may take; never past the parent's expiry")
	o.terms.addFlags(cmd)
	addContextFlags(cmd, &o.task.Context)
	o.addKeyFlags(cmd)
	setting.Require(cmd, "parent", "to", "system")
	return cmd
}

func (o *delegateOptions) run(cmd *cobra.Command) error {
	if o.task.Lifetime <= 0 {
		return errors.New("--lifetime must be positive")
	}
	if err := checkOneStandardInput(o.keyFiles(), []string{o.parent, o.content.file, o.content.jsonFile}); err != nil {
		return err
	}
	signer, err := o.signer()
	if err != nil {
		return err
	}
	o.task.Parent, err = readChain(o.parent)
	if err != nil {
		return err
	}
	o.task.OutputHash, err = o.content.hash()
	if err != nil {
		return err
	}
	o.task.Terms = o.terms.terms()
	delegation, err := signer.Delegate(cmd.Context(), o.task)
	if err != nil {
		return err
	}
	return printJSON(cmd, delegation)
}

type acceptOptions struct {
	signingKeys
	task                 attest.ReceivedTask
	content              content
	delegation, saltFile string
}

func newAccept() *cobra.Command {
	var o acceptOptions
	cmd := &cobra.Command{
		Use:   "accept --key KEY --deployer NAME --delegation FILE --task FILE",
		Short: "Sign the input of a task that was delegated to you, and print its bundle",
		Long: `Check a delegation against the task that came with it, sign the input receipt that
it holds, and print the bundle. A tenant or an actor is signed only if you repeat it.

This does not show that the parent is genuine, or that the task is new. Have your
verifier accept the bundle before you work on the task. Then answer with
attest sign --parent input.json --close-turn.`,
		Example: "  attest accept --key globex.key --deployer globex --delegation delegation.json --task task.txt --salt-out salt.txt > input.json",
		Args:    setting.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.delegation, "delegation", "", "`FILE` with the delegation")
	o.content.addFlags(cmd, "task", "`FILE` with the bytes of the task that you received")
	flags.StringVar(&o.task.System, "system", "", "`NAME` of the agent that the task must be for (default any)")
	flags.StringVar(&o.saltFile, "salt-out", "", "`FILE` to create with the task's salt, which a verifier needs with the task")
	addContextFlags(cmd, &o.task.Context)
	o.addKeyFlags(cmd)
	o.addRotationFlag(cmd)
	setting.Require(cmd, "delegation")
	return cmd
}

func (o *acceptOptions) run(cmd *cobra.Command) error {
	if err := checkOneStandardInput(o.keyFiles(), []string{o.delegation, o.content.file, o.content.jsonFile}); err != nil {
		return err
	}
	signer, err := o.signer()
	if err != nil {
		return err
	}
	delegation, err := parseFile(o.delegation, attest.ParseDelegation)
	if err != nil {
		return err
	}
	o.task.OutputHash, err = o.content.hash()
	if err != nil {
		return err
	}
	input, err := signer.Seal(cmd.Context(), delegation, o.task)
	if err != nil {
		return err
	}
	if o.saltFile != "" {
		if err := saveSalt(o.saltFile, input.OutputSalt()); err != nil {
			return fmt.Errorf("--salt-out: %w", textfile.WithoutPath(err))
		}
	}
	return printJSON(cmd, input)
}

// saveSalt never replaces a file. It succeeds if the file already holds this salt, so that
// a delegation can be accepted again after a crash.
func saveSalt(path string, salt *receipt.Salt) error {
	text := fmt.Appendf(nil, "%x\n", salt[:])
	err := createFile(path, text, 0o600)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Reading a pipe or a terminal would block.
	if info, statErr := os.Stat(path); statErr == nil && info.Size() == int64(len(text)) {
		if saved, _ := os.ReadFile(path); bytes.Equal(saved, text) {
			return nil
		}
	}
	return errors.New("the file exists, and does not hold this task's salt")
}
