package filters

import "slices"

// Events lists the filters for registry events.
var Events = slices.Concat(Times, []Filter{
	{Name: "action", About: "with this `ACTION`, such as key_revoked"},
	{Name: "actor", About: "made by the caller with this `NAME`"},
	{Name: "subject", About: "about this `SUBJECT`, such as a key's id or a token's name"},
	{Name: "deployer", About: "about the settings or a key of the deployer with this `NAME`"},
})
