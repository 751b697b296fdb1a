package sidecar

// Bodies has a value of each type that the routes read or write, by its schema's name.
var Bodies = map[string]any{
	"SignRequest": signRequest{}, "SignAnswer": signAnswer{},
	"DelegationRequest": delegationRequest{}, "DelegationAnswer": delegationAnswer{},
	"Event": eventRequest{}, "Segment": segmentRequest{}, "Answer": answerRequest{}, "GrantRequest": GrantRequest{},
}
