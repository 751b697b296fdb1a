package api

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
)

// The actions about webhooks. Their subject is the webhook's id.
const (
	WebhookCreatedAction Action = "webhook_created"
	WebhookDeletedAction Action = "webhook_deleted"
)

// WebhookEvent names a kind of message that a webhook can subscribe to.
type WebhookEvent string

const (
	// VerdictsRecalledEvent carries a [Recall].
	VerdictsRecalledEvent WebhookEvent = "verdicts.recalled"
	// VerdictsRejectedEvent carries a [Burst] of rejections.
	VerdictsRejectedEvent WebhookEvent = "verdicts.rejected"
	// MonitorFailedEvent carries a [Burst] of failures of policies in monitor mode.
	MonitorFailedEvent WebhookEvent = "verdicts.monitor_failed"
	// VerdictsStoppedEvent carries a [Stopped].
	VerdictsStoppedEvent WebhookEvent = "verdicts.stopped"
	// RegistryChangedEvent carries an [Event] of any action.
	RegistryChangedEvent WebhookEvent = "registry.changed"
	// KeyRevokedEvent carries the [Event] of a revocation.
	KeyRevokedEvent WebhookEvent = "key.revoked"
	// KeyAwaitsApprovalEvent says that a partner has published a key that only an admin can pin.
	KeyAwaitsApprovalEvent WebhookEvent = "key.awaiting_approval"
	// KeyNeedsReviewEvent says that a key was endorsed by one that has since been revoked.
	KeyNeedsReviewEvent WebhookEvent = "key.needs_review"
	// KeySetFailedEvent says that a partner's key set could not be fetched, or lacks a key.
	KeySetFailedEvent WebhookEvent = "key_set.failed"
)

// ConsumerWebhookEvents lists the events that a consumer's webhook may subscribe to.
func ConsumerWebhookEvents() []WebhookEvent {
	return []WebhookEvent{VerdictsRecalledEvent, VerdictsRejectedEvent, MonitorFailedEvent, VerdictsStoppedEvent}
}

// WebhookEvents lists every event.
func WebhookEvents() []WebhookEvent {
	return append(ConsumerWebhookEvents(), RegistryChangedEvent, KeyRevokedEvent, KeyAwaitsApprovalEvent, KeyNeedsReviewEvent, KeySetFailedEvent)
}

// Webhook is a URL to which the verifier posts events.
type Webhook struct {
	ID     uuid.UUID      `json:"id"`
	URL    string         `json:"url"`
	Events []WebhookEvent `json:"events"`
	// Consumer limits the webhook to one consumer's verdicts. If it is nil, the webhook hears of everyone's.
	Consumer  *string   `json:"consumer"`
	CreatedAt time.Time `json:"created_at"`
}

// CreateWebhook is the body of POST /admin/webhooks.
type CreateWebhook struct {
	URL      string         `json:"url"`
	Events   []WebhookEvent `json:"events"`
	Consumer *string        `json:"consumer,omitzero"`
}

// NewWebhook is a webhook with the secret that signs its deliveries, which is shown only once.
type NewWebhook struct {
	Webhook
	Secret string `json:"secret"`
}

// WebhookMessage is the body of a delivery. Type says which type Data decodes to.
type WebhookMessage struct {
	Type WebhookEvent `json:"type"`
	// Timestamp is when the event happened, which may be long before the delivery.
	Timestamp time.Time      `json:"timestamp"`
	Data      jsontext.Value `json:"data"`
}

// DeliveryState says how far a delivery has got.
type DeliveryState string

const (
	// DeliveryPending means that another attempt will be made.
	DeliveryPending DeliveryState = "pending"
	// DeliveryDelivered means that the receiver answered with a 2xx status.
	DeliveryDelivered DeliveryState = "delivered"
	// DeliveryFailed means that every attempt failed.
	DeliveryFailed DeliveryState = "failed"
)

// DeliveryStates lists every state.
func DeliveryStates() []DeliveryState {
	return []DeliveryState{DeliveryPending, DeliveryDelivered, DeliveryFailed}
}

// Delivery is the progress of one message to one webhook.
type Delivery struct {
	// ID is sent in the webhook-id header of every attempt.
	ID        uuid.UUID     `json:"id"`
	Type      WebhookEvent  `json:"type"`
	State     DeliveryState `json:"state"`
	CreatedAt time.Time     `json:"created_at"`
	// Attempts counts those since the delivery was queued or last resent.
	Attempts      int        `json:"attempts"`
	NextAttemptAt *time.Time `json:"next_attempt_at,omitzero"`
	// LastError says why the latest attempt failed.
	LastError string `json:"last_error,omitzero"`
}

// Burst sums up one consumer's failures on one replica over a short time.
type Burst struct {
	Consumer string    `json:"consumer"`
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
	// Verdicts counts the verifications that failed.
	Verdicts int64 `json:"verdicts"`
	// Counts has the largest count first. One verification can fail several rules.
	Counts []FailureCount `json:"counts"`
}

// FailureCount says how often one failure happened.
type FailureCount struct {
	Failure
	Count int64 `json:"count"`
}

// Failure is the cause by which a [Burst] sums failures.
type Failure struct {
	// Deployer is the one that the failing receipt names, which in a rejection is only a claim.
	// It is empty if the registry has no such deployer.
	Deployer string `json:"deployer,omitzero"`
	Reason   Reason `json:"reason"`
	// Policy and Rule are set for a failure in monitor mode.
	Policy string `json:"policy,omitzero"`
	Rule   string `json:"rule,omitzero"`
}

// Stopped says why the verifier gives no verdicts.
type Stopped struct {
	Detail string `json:"detail"`
}
