// Command run starts two companies with their agents, has one buy from the other, and then
// tampers with each hop. It fails unless every step ends as it should. Run it in
// examples/agents, once the programs and the agents are built.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/term"

	"github.com/verifierd/verifierd/internal/datadir"
)

const sampleOrder = `{"jsonrpc": "2.0", "id": 1, "method": "SendMessage",
    "params": {"message": {"messageId": "order-1", "role": "ROLE_USER", "parts": [{"text": "Buy 3 desks"}]}}}`

func main() {
	programs := flag.String("programs", "../../bin", "the directory that holds verifierd, attest and gosupplier")
	stay := flag.Bool("stay", term.IsTerminal(int(os.Stdout.Fd())), "keep everything running until Ctrl-C")
	flag.Parse()
	if err := run(*programs, *stay); err != nil {
		fmt.Fprintln(os.Stderr, "example-agents:", err)
		os.Exit(1)
	}
}

func run(programs string, stay bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	dir, err := os.MkdirTemp("", "example-agents-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	log, err := os.Create(filepath.Join(dir, "problems.log"))
	if err != nil {
		return err
	}
	defer log.Close()

	w := &world{programs: programs, dir: dir, log: log}
	defer func() {
		err = errors.Join(err, w.stop())
		if err != nil {
			problems, _ := os.ReadFile(log.Name())
			fmt.Fprintf(os.Stderr, "\nThe servers logged:\n%s\n", problems)
		}
	}()
	fmt.Println("Starting acme and globex, each with its own verifier, agent and proxy...")
	if err := w.start(ctx); err != nil {
		return err
	}
	page, err := tellStory(ctx, w)
	if err != nil || !stay {
		return err
	}
	fmt.Printf("\nacme's console shows the first payment's trace at\n\n  %s\n\nSign in with the token in %s\n", page, w.acme.data.Path(datadir.AdminToken))
	fmt.Printf("globex's console is at %s/console, with the token in %s\n", w.globex.url, w.globex.data.Path(datadir.AdminToken))
	fmt.Printf("\nPlace an order yourself:\n\n  curl %s -H 'A2A-Version: 1.0' -H 'Content-Type: application/json' -d '%s'\n", w.url(acmeInbound), sampleOrder)
	fmt.Println("\nCtrl-C stops everything, and deletes its files.")
	<-ctx.Done()
	return nil
}
