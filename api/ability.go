package api

// A KeyAbility says what a key can do at one moment. Unlike its status, which records what was
// done to it, it takes in the clock and the deployer's settings.
type KeyAbility string

// The abilities of a key.
const (
	// AbilitySigns means that a receipt signed now verifies, even if the key is due to retire.
	AbilitySigns KeyAbility = "signs"
	// AbilityNotYet means that the key's window has not begun.
	AbilityNotYet KeyAbility = "not_yet"
	// AbilityRetired means that only what the key signed within its window verifies.
	AbilityRetired KeyAbility = "retired"
	// The others mean that nothing under the key verifies.
	AbilityDeployerSuspended KeyAbility = "deployer_suspended"
	AbilitySuspended         KeyAbility = "suspended"
	AbilityRevoked           KeyAbility = "revoked"
)
