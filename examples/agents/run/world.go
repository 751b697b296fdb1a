package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/verifierd/verifierd/examples/internal/process"
)

// The addresses that the YAML files use. Each is replaced by a free one.
const (
	acmeVerifier   = "127.0.0.1:8080"
	acmeGuard      = "127.0.0.1:8090"
	acmeInbound    = "127.0.0.1:8480"
	acmeOutbound   = "127.0.0.1:8481"
	buyerAgent     = "127.0.0.1:9000"
	paymentsServer = "127.0.0.1:9003"

	globexVerifier  = "127.0.0.1:8081"
	globexInbound   = "127.0.0.1:8490"
	globexOutbound  = "127.0.0.1:8491"
	supplierAgent   = "127.0.0.1:9001"
	catalogueServer = "127.0.0.1:9002"
)

// A world is both companies, and the network between their programs.
type world struct {
	programs, dir string
	log           io.Writer
	// addresses maps each address above to the one in use.
	addresses map[string]string
	servers   []*process.Server

	acme, globex *company
	supplier     *process.Server
	// acme's proxy reaches globex's proxy and the guard through these.
	toGlobex, toGuard *relay
}

func (w *world) start(ctx context.Context) error {
	for _, step := range []func(context.Context) error{w.chooseAddresses, w.startCompanies, w.startGlobex, w.startAcme} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) chooseAddresses(context.Context) error {
	w.addresses = map[string]string{}
	for _, address := range []string{
		acmeVerifier, acmeGuard, acmeInbound, acmeOutbound, buyerAgent, paymentsServer,
		globexVerifier, globexInbound, globexOutbound, supplierAgent, catalogueServer,
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return fmt.Errorf("find a free port: %w", err)
		}
		defer listener.Close() // Holding each until the end keeps them distinct.
		w.addresses[address] = listener.Addr().String()
	}
	w.toGlobex = newRelay(w.addresses[globexInbound])
	w.toGuard = newRelay(w.addresses[acmeGuard])
	return nil
}

// startCompanies starts both verifiers. Each sees chains with both deployers in them, so
// each pins both keys.
func (w *world) startCompanies(ctx context.Context) (err error) {
	w.acme, err = w.newCompany(ctx, "acme", acmeVerifier, "buyer-tasks", "buyer-answers", "payments")
	if err != nil {
		return err
	}
	w.globex, err = w.newCompany(ctx, "globex", globexVerifier, "supplier-tasks")
	if err != nil {
		return err
	}
	return errors.Join(w.acme.pin(ctx, w.acme, w.globex), w.globex.pin(ctx, w.acme, w.globex))
}

func (w *world) startGlobex(ctx context.Context) error {
	if err := w.launch(ctx, w.node("catalogue", catalogueServer)); err != nil {
		return err
	}
	if err := w.startProxy(ctx, w.globex, strings.NewReplacer()); err != nil {
		return err
	}
	return w.startSupplier(ctx, w.node("supplier", supplierAgent))
}

// startSupplier starts globex's agent, in place of any that is running.
func (w *world) startSupplier(ctx context.Context, cmd *exec.Cmd) error {
	if w.supplier != nil {
		if err := w.supplier.Stop(); err != nil {
			return err
		}
	}
	cmd.Env = []string{w.portSetting(supplierAgent), "CATALOGUE_URL=" + w.url(globexOutbound) + "/mcp/catalogue"}
	if err := w.launch(ctx, cmd); err != nil {
		return err
	}
	w.supplier = w.servers[len(w.servers)-1]
	return nil
}

func (w *world) startAcme(ctx context.Context) error {
	token, err := w.acme.files.Read("payments.token")
	if err != nil {
		return err
	}
	guard := w.command("verifierd", "guard", "--config", "acme/guard.yaml", "--listen", w.addresses[acmeGuard], "--upstream", w.url(paymentsServer))
	guard.Env = []string{"VERIFIERD_URL=" + w.acme.url, "VERIFIERD_TOKEN=" + token}
	buyer := w.node("buyer", buyerAgent)
	buyer.Env = append(buyer.Env, "SUPPLIER_URL="+w.url(acmeOutbound)+"/a2a/supplier/", "PAYMENTS_URL="+w.url(acmeOutbound)+"/http/payments")
	if err := w.launch(ctx, w.node("payments", paymentsServer), guard, buyer); err != nil {
		return err
	}
	return w.startProxy(ctx, w.acme, strings.NewReplacer(w.url(globexInbound), w.toGlobex.URL, w.url(acmeGuard), w.toGuard.URL))
}

var loopbackAddress = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// startProxy copies a company's proxy.yaml to its files, with the addresses in use and then
// the detours, and runs the proxy on that.
func (w *world) startProxy(ctx context.Context, c *company, detours *strings.Replacer) error {
	original, err := os.ReadFile(filepath.Join(c.name, "proxy.yaml"))
	if err != nil {
		return err
	}
	config := loopbackAddress.ReplaceAllStringFunc(string(original), func(address string) string { return w.addresses[address] })
	if err := c.files.Write("proxy.yaml", detours.Replace(config)); err != nil {
		return err
	}
	return w.launch(ctx, w.command("attest", "proxy", "--config", c.files.Path("proxy.yaml")))
}

func (w *world) url(address string) string { return "http://" + w.addresses[address] }

func (w *world) portSetting(address string) string {
	_, port, _ := strings.Cut(w.addresses[address], ":")
	return "PORT=" + port
}

func (w *world) command(program string, arguments ...string) *exec.Cmd {
	return exec.Command(filepath.Join(w.programs, program), arguments...)
}

func (w *world) node(script, address string) *exec.Cmd {
	cmd := exec.Command("node", "--import", "./dist/tracing.js", "dist/"+script+".js")
	cmd.Env = []string{w.portSetting(address)}
	return cmd
}

func (w *world) launch(ctx context.Context, commands ...*exec.Cmd) error {
	for _, cmd := range commands {
		// Throwaway servers should leave nothing in the home directory.
		cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+filepath.Join(w.dir, "state"))
		server, err := process.Start(ctx, cmd, w.log)
		if err != nil {
			return err
		}
		w.servers = append(w.servers, server)
	}
	return nil
}

func (w *world) stop() (err error) {
	for _, server := range slices.Backward(w.servers) {
		err = errors.Join(err, server.Stop())
	}
	return err
}
