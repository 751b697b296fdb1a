package api_test

import (
	"fmt"
	"log"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/api"
)

// A program that calls POST /verify itself decodes the response into a Verdict.
func ExampleVerdict() {
	response := []byte(`{"accepted": false, "reason": "key_revoked", "position": 1, "consumer": "billing"}`)

	var verdict api.Verdict
	if err := json.Unmarshal(response, &verdict); err != nil {
		log.Fatal(err)
	}
	if !verdict.Accepted {
		fmt.Println("rejected:", verdict.Reason, "at position", *verdict.Position)
	}
	// Output: rejected: key_revoked at position 1
}

// Validate catches an expectation that no receipt could meet, such as an empty name
// that came from an unset environment variable.
func ExampleExpect_Validate() {
	expect := api.Expect{Deployer: new("acme"), MaxHops: new(int64(2))}
	fmt.Println(expect.Validate() == nil)

	expect.Deployer = new("")
	fmt.Println(expect.Validate() == nil)
	// Output:
	// true
	// false
}

func ExampleReason_FromReplayState() {
	fmt.Println(api.NonceReplayed.FromReplayState())
	fmt.Println(api.SignatureInvalid.FromReplayState())
	// Output:
	// true
	// false
}
