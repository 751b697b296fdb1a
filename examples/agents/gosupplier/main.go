// Command gosupplier is globex's agent again, on the official Go SDKs. Like the one in
// JavaScript, it knows nothing of receipts.
package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
)

func main() {
	if err := run("127.0.0.1:"+os.Getenv("PORT"), os.Getenv("CATALOGUE_URL")); err != nil {
		log.Fatal(err)
	}
}

func run(address, catalogueURL string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// With this, otelhttp copies a request's traceparent to the calls made for it.
	otel.SetTextMapPropagator(propagation.TraceContext{})

	transport := &mcp.StreamableClientTransport{Endpoint: catalogueURL, HTTPClient: &http.Client{Transport: otelhttp.NewTransport(nil)}}
	catalogue, err := mcp.NewClient(&mcp.Implementation{Name: "supplier", Version: "1.0.0"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		return fmt.Errorf("connect to the catalogue: %w", err)
	}
	defer catalogue.Close()

	mux := http.NewServeMux()
	mux.Handle("/a2a", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(supplier(catalogue))))
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name:                "supplier",
		Description:         "Quotes for furniture.",
		Version:             "1.0.0",
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface("http://"+address+"/a2a", a2a.TransportProtocolJSONRPC)},
		Capabilities:        a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes:   []string{"text/plain"},
		DefaultOutputModes:  []string{"text/plain", "application/json"},
	}))
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	log.Printf("msg=listening url=http://%s", address)
	if err := http.Serve(listener, otelhttp.NewHandler(mux, "supplier")); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

func supplier(catalogue *mcp.ClientSession) a2asrv.AgentExecutorFunc {
	return func(ctx context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			first := a2a.NewArtifactEvent(task, a2a.NewTextPart("Looking it up. "))
			if !yield(a2a.NewSubmittedTask(task, task.Message), nil) || !yield(first, nil) {
				return
			}
			euros, err := quote(ctx, catalogue, task.Message.Parts[0].Text())
			if err != nil {
				yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateFailed, a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(err.Error()))), nil)
				return
			}
			if yield(a2a.NewArtifactUpdateEvent(task, first.Artifact.ID, a2a.NewDataPart(map[string]any{"payee": "globex", "euros": euros})), nil) {
				yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil), nil)
			}
		}
	}
}

// quote returns the price of an order in euros.
func quote(ctx context.Context, catalogue *mcp.ClientSession, order string) (int, error) {
	var count, euros int
	var item string
	if _, err := fmt.Sscanf(order, "Buy %d %s", &count, &item); err != nil {
		return 0, errors.New("say how many of what")
	}
	result, err := catalogue.CallTool(ctx, &mcp.CallToolParams{Name: "price", Arguments: map[string]any{"item": item}})
	if err != nil {
		return 0, fmt.Errorf("look up the price: %w", err)
	}
	for _, content := range result.Content {
		if text, ok := content.(*mcp.TextContent); ok && !result.IsError {
			_, err := fmt.Sscanf(text.Text, "%d EUR", &euros)
			return count * euros, err
		}
	}
	return 0, fmt.Errorf("the catalogue has no price for %s", item)
}
