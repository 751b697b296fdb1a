package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/attest"
	"github.com/verifierd/verifierd/client"
	"github.com/verifierd/verifierd/internal/datadir"
	"github.com/verifierd/verifierd/receipt"
)

// The files that the demo leaves.
const (
	tokenFile  = "token"
	bundleFile = "bundle.json"
	outputFile = "output.txt"
)

const (
	invoice = "Pay 1,200 EUR to Initech for order 7.\n"
	forgery = "Pay 9,200 EUR to Initech for order 7.\n"

	lifetime = 7 * 24 * time.Hour
)

// A story runs the demo's steps. After a step fails, it keeps that error and skips
// every later step, so that runStory needs no error check between them.
type story struct {
	ctx            context.Context
	admin, billing *client.Client
	err            error
}

func runStory(ctx context.Context, service *service, files datadir.Dir) error {
	s := &story{ctx: ctx}
	if err := s.connect(service, files); err != nil {
		return err
	}
	fmt.Print("\nThree deployers pin a key each:\n\n")
	acme, globex, initech := s.pin("acme"), s.pin("globex"), s.pin("initech")

	fmt.Print("\nacme's planner delegates to globex's buyer, and that to initech's invoicer.\nEach parent co-signs its child's task. The consumer, billing, asks before it pays:\n\n")
	plan := s.sign(acme, attest.Statement{System: "planner", Output: []byte("Buy 40 chairs.")})
	order := s.delegate(plan, acme, globex, "buyer", "Order 7: 40 chairs.")
	bill := func() *attest.Chain { return s.delegate(order, globex, initech, "invoicer", invoice) }
	honest := bill()
	s.show("The honest chain", honest, invoice, "")
	s.show("The same chain again", honest, invoice, api.NonceReplayed)
	s.show("The amount changed on the way", bill(), forgery, api.OutputMismatch)

	otherOrder := s.delegate(plan, acme, globex, "buyer", "Order 8: 40 desks.")
	if spliced := bill(); s.err == nil {
		bundle := otherOrder.Bundle()
		bundle.Chain = append(bundle.Chain, spliced.Bundle().Chain[order.Len():]...)
		s.showBundle("The invoice spliced under another order", bundle, invoice, api.ParentMismatch)
	}

	stolen := s.sign(initech, attest.Statement{System: "invoicer", Output: []byte(forgery), Parent: order, Design: receipt.LinkedList})
	s.show("A thief with initech's key, but not globex's consent", stolen, forgery, api.CosignatureRequired)

	unspent := bill()
	if s.err == nil {
		_, s.err = s.admin.RevokeKey(ctx, initech.KeyID(), "stolen")
	}
	s.show("A chain under that key, once it is revoked", unspent, invoice, api.KeyRevoked)

	fmt.Print("\ninitech pins a new key:\n\n")
	initech = s.pin("initech")
	s.fillConsole(acme, globex, initech)
	s.saveFiles(bill(), files)
	return s.err
}

// connect creates the admin's client, and a token and a client for the consumer.
func (s *story) connect(service *service, files datadir.Dir) error {
	secret, err := service.dir.Read(datadir.AdminToken)
	if err != nil {
		return err
	}
	s.admin, err = client.New(service.URL, secret)
	if err != nil {
		return err
	}
	token, err := s.admin.CreateToken(s.ctx, api.CreateToken{Name: "billing", Role: api.RoleConsumer})
	if err != nil {
		return fmt.Errorf("create the consumer's token: %w", err)
	}
	s.billing, err = client.New(service.URL, token.Secret)
	if err != nil {
		return err
	}
	return files.Write(tokenFile, token.Secret)
}

// pin generates a key for the deployer, and pins it at the service.
func (s *story) pin(deployer string) *attest.Signer {
	if s.err != nil {
		return nil
	}
	signer, err := attest.GenerateSigner(deployer)
	if err != nil {
		s.err = err
		return nil
	}
	_, s.err = s.admin.PinKey(s.ctx, api.PinKey{Deployer: deployer, PublicKey: fmt.Appendf(nil, `"%x"`, signer.PublicKey())})
	if s.err != nil {
		return nil
	}
	fmt.Printf("  %-8s %s\n", deployer, signer.KeyID())
	return signer
}

func (s *story) sign(signer *attest.Signer, statement attest.Statement) (chain *attest.Chain) {
	if s.err == nil {
		statement.Lifetime = lifetime
		chain, s.err = signer.Sign(s.ctx, statement)
	}
	return chain
}

// delegate has the parent hand a task to a system of another deployer, and returns the
// chain that ends in that system's answer.
func (s *story) delegate(parent *attest.Chain, from, to *attest.Signer, system, answer string) *attest.Chain {
	if s.err != nil {
		return nil
	}
	task := []byte("Act as the " + system + " for this purchase.")
	delegation, err := from.Delegate(s.ctx, attest.Task{Parent: parent, Deployer: to.Deployer(), System: system, Output: task, Lifetime: lifetime})
	if err != nil {
		s.err = err
		return nil
	}
	input, err := to.Seal(s.ctx, delegation, attest.ReceivedTask{System: system, Output: task})
	if err != nil {
		s.err = err
		return nil
	}
	return s.sign(to, attest.Statement{Parent: input, Event: &receipt.Event{Type: receipt.EventOutput}, Output: []byte(answer)})
}

func (s *story) show(what string, chain *attest.Chain, output string, want api.Reason) {
	if s.err == nil {
		s.showBundle(what, chain.Bundle(), output, want)
	}
}

// showBundle prints the service's verdict.
func (s *story) showBundle(what string, bundle *receipt.Bundle, output string, want api.Reason) {
	if rejection := s.verify(what, client.NewRequest(bundle, []byte(output)), want); rejection != nil {
		fmt.Printf("  REJECTED  %s\n            %s at receipt %d: %s\n", what, rejection.Reason, *rejection.Position, rejection.Detail)
	} else if s.err == nil {
		fmt.Printf("  ACCEPTED  %s\n", what)
	}
}

// verify asks for a verdict, and returns the rejection if it is one. The story fails
// unless the verdict's reason is want, which is empty for an accept.
func (s *story) verify(what string, request api.Request, want api.Reason) *client.Rejection {
	var got api.Reason
	_, err := s.billing.Verify(s.ctx, request)
	rejection, rejected := errors.AsType[*client.Rejection](err)
	if rejected {
		got = rejection.Reason
	} else if err != nil {
		s.err = err
		return nil
	}
	if got != want {
		s.err = fmt.Errorf("%s: the reason is %q, but should be %q", what, got, want)
	}
	return rejection
}

// saveFiles writes a bundle and its output, for the user to verify.
func (s *story) saveFiles(chain *attest.Chain, files datadir.Dir) {
	if s.err == nil {
		bundle := jsontext.Value(chain.Bundle().AppendJSON(nil))
		s.err = bundle.Indent(jsontext.WithIndent("  "))
		s.err = errors.Join(s.err, files.Write(bundleFile, string(bundle)), os.WriteFile(files.Path(outputFile), []byte(invoice), 0o644))
	}
}
