package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/client"
)

// This consumer reads a producer's message from standard input, and acts on the output
// only if the service accepts it. It needs a running service.
func ExampleClient_Verify() {
	verifier, err := client.New(os.Getenv("VERIFIERD_URL"), os.Getenv("VERIFIERD_TOKEN"))
	if err != nil {
		log.Fatal(err)
	}
	text, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	message, err := client.ParseMessage(text)
	if err != nil {
		log.Fatal(err)
	}

	policy := client.Policy{Expect: api.Expect{Deployers: []string{"acme"}, SystemID: new("support")}}
	accept, err := verifier.Verify(context.Background(), policy.Request(message))
	if rejection, ok := errors.AsType[*client.Rejection](err); ok {
		fmt.Println("rejected:", rejection.Reason)
		return
	}
	if err != nil {
		log.Fatal(err) // There is no verdict, so do not act.
	}
	fmt.Printf("act on %q under verdict %s\n", message.Output, accept.ID)
}

// The handler runs only for accepted outputs. This request has no bundle, so the
// middleware refuses it without calling the service.
func ExampleClient_Require() {
	verifier, err := client.New("https://verifierd.example.com", "a consumer's token")
	if err != nil {
		log.Fatal(err)
	}
	defer verifier.Close()

	refund := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("acting under verdict", client.AcceptFrom(r.Context()).ID)
	})
	guarded := verifier.Require(client.Policy{Expect: api.Expect{Deployers: []string{"acme"}, SystemID: new("support")}})(refund)

	response := httptest.NewRecorder()
	guarded.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/refunds", strings.NewReader(`{"output": "Refund order 4711."}`)))
	fmt.Println(response.Code)
	// Output: 400
}

// Unless the policy sets Retain, the service receives only the digest of the output.
func ExamplePolicy_Request() {
	message := &client.Message{Output: []byte("abc")} // A real one comes from ParseMessage.
	policy := client.Policy{Expect: api.Expect{Deployers: []string{"acme"}, SystemID: new("support")}}

	request := policy.Request(message)
	fmt.Println("deployers:", request.Expect.Deployers)
	fmt.Println("output sent:", request.OutputBase64 != nil)
	fmt.Println("digest:", request.OutputSHA256)
	// Output:
	// deployers: [acme]
	// output sent: false
	// digest: ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad
}
