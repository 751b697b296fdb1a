// Package packing compresses the JSON of a verdict without loss, and lets rows share the text
// that they have in common. It works on bytes alone and imports none of verifierd's types, so no
// change to those can change what a stored row unpacks to.
//
// Stored rows must open for good. What this file describes is therefore frozen, and testdata pins
// it. An encoder may choose differently among the codes, but a new code needs a new version.
//
// # Version 1
//
// A packed value holds three texts. All numbers are uvarints.
//
//	version  the byte 1
//	sizes    the length of each whole text
//	before   a count, and that many part keys
//	after    a count, and that many part keys
//	values   a length, and that many bytes
//	outline  the rest: an S2 block, compressed with the dictionary below
//
// A part is a packed value that has no parts, and its key is its SHA-256. Each whole text is that
// text of the parts before, then the value's own, then that of the parts after.
//
// Most of a receipt's bytes are random, and the rest are the same in every receipt. The outline is
// the texts with their strings taken out, so it compresses to very little. Where a string was, it
// has a mark and a code that says how to read the string from the values. Strings are remembered
// in order, so that one that comes again costs a byte.
package packing

import (
	"crypto/sha256"
	"errors"
	"strings"

	"github.com/klauspost/compress/s2"
)

// Texts are the texts of one row, in the order of the constants below.
type Texts [3][]byte

// The indexes of Texts. The bundle comes first, because the others repeat its strings.
const (
	Bundle = iota
	Answer
	Inputs
)

// Key is the SHA-256 of a part.
type Key [sha256.Size]byte

// ErrDamaged reports bytes that Pack did not return.
var ErrDamaged = errors.New("it cannot be unpacked")

const version = 1

// These limits keep a damaged value from taking gigabytes. They are well above what the largest
// request needs.
const (
	maxTextBytes = 64 << 20
	maxParts     = 1024
)

// mark precedes each code in the outline. JSON cannot contain it.
const mark = 0x01

// The codes.
const (
	// codeEnd ends a text.
	codeEnd = iota
	// codeHex8 to codeHex64 take that many bytes of the values, and write them as lower-case hex.
	// The string is remembered, except by codeHex64, since signatures do not repeat.
	codeHex8
	codeHex16
	codeHex32
	codeHex64
	// codeString takes a tag from the values. An even tag is twice the distance back to a
	// remembered string, where the latest is at 0. For an odd one, see tagNew.
	codeString
	// codeDigestStart and codeDigestEnd enclose at least minDigestBytes of text, and write nothing.
	// The SHA-256 of that text is remembered, in hex. For a payload in canonical form, it is the
	// receipt id, which therefore is never stored.
	codeDigestStart
	codeDigestEnd
)

const minDigestBytes = 64

// hexBytes returns how many bytes a code from codeHex8 to codeHex64 takes.
func hexBytes(code byte) int { return 8 << (code - codeHex8) }

// The bits of the tag of a new string, which is then remembered. The bits above them count the
// characters that follow in the values.
const (
	tagNew = 1 << iota
	// tagPrefix means that the string starts like a remembered one. The distance back to that one
	// and the length of the prefix come before the characters.
	tagPrefix
	// tagNarrow means that the characters are five-bit indexes of narrowAlphabet, first bit first.
	tagNarrow
	tagBits = iota
)

// narrowAlphabet spells times, UUIDs, and ids such as "req-" followed by hex.
const narrowAlphabet = "0123456789abcdef-:.TZ_+ilnopqrst"

// dictionary holds the outlines of common receipts, answers and inputs. It is part of the format,
// so it must not follow later changes to the JSON. In the text below, ~ and a digit stand for the
// mark and the code with that number.
var dictionary = func() *s2.Dict {
	spaced := strings.NewReplacer(`":`, `": `, `,"`, `, "`).Replace(documentedOrder + canonicalOrder)
	text := []byte(spaced + rareMembers + documentedOrder + canonicalOrder + answerAndInputs)
	for i := range text {
		if text[i] == '~' {
			text[i] = mark
			text[i+1] -= '0'
		}
	}
	return s2.MakeDict(text, nil)
}()

const rareMembers = `"attributes":{"audience":["~5"],"depends_on":["~5"],"event":{"arguments":{"call_id":"~5","policy":{"decision":"allow",` +
	`"references":[{"tool":{"name":"~5","version":"~5"},"type":"tool_call","tool_result","latency_ms":"tool_calls":"output_salted":true,` +
	`"terms":{"actor_id":"~5","binding_scope":"per_tool_call","per_session","merkle","auxiliary_chains":[[{"expect":{"joined_deployers":[` +
	`"policy_failures":[{"mode":"monitor","rule":{"accepted":false,"first_verdict_id":"waived"},{"consent":"not_needed",` +
	`"design":"linked_list","binding_scope":"per_n_tokens","segment":{"final":false,"index":0,"prev":"~3","session_id":"~5"},`

const documentedOrder = `{"chain":[{"payload":{"schema_version":"v2-jcs","deployer":"~5","system_id":"~5","instance_id":"~2",` +
	`"created_at":"~5","expires_at":"~5","parent_id":null,"ancestry_depth":0,` +
	`"chain_proof":{"design":"signed_dag","prev_hash":null,"merkle_root":null,"co_signers":[],"signatures":[]},"output_hash":"~3",` +
	`"nonce":"~2","binding_scope":"per_turn","lifecycle":{"event":"new","branch_index":0,"reload_count":0,"constituents":[],` +
	`"base_system_id":null},"max_children":null,"certifications":[],"incident_count":0,"prev_turn_hash":null,` +
	`"context":{"request_id":"~5","trace_id":"~2","tenant_id":"~5"}},"signature_hex":"~4","key_id":"~1"},{"payload":{` +
	`"prev_hash":"~3","merkle_root":null,"co_signers":["~5","~5"],"signatures":["~4","~4"]},`

const canonicalOrder = `{"chain":[{"key_id":"~1","payload":~6{"ancestry_depth":0,"binding_scope":"per_turn","certifications":[],` +
	`"chain_proof":{"co_signers":[],"design":"signed_dag","merkle_root":null,"prev_hash":null,"signatures":[]},"context":` +
	`"co_signers":["~5","~5"],"design":"signed_dag","merkle_root":null,"prev_hash":"~5","signatures":["~4","~4"]},` +
	`"context":{"request_id":"~5","tenant_id":"~5","trace_id":"~2"},"created_at":"~5","deployer":"~5","expires_at":"~5",` +
	`"incident_count":0,"instance_id":"~2","lifecycle":{"base_system_id":null,"branch_index":0,"constituents":[],"event":"new",` +
	`"reload_count":0},"max_children":null,"nonce":"~2","output_hash":"~3","parent_id":null,"prev_turn_hash":null,` +
	`"schema_version":"v2-jcs","system_id":"~5"}~7,"signature_hex":"~4"}]}~0`

const answerAndInputs = `{"accepted":true,"chain":[{"consent":"root","deployer":"~5","design":"signed_dag","instance_id":"~5",` +
	`"key_id":"~5","receipt_id":"~5","system_id":"~5"},{"consent":"cosigned","deployer":"~5"}],"consumer":"~5","decided_at":"~5",` +
	`"detail":"","id":"~5","position":null,"reason":null}~0{"facts_sha256":"~3","leeway_seconds":60,"max_lifetime_seconds":2592000,` +
	`"outputs":[{"position":0,"sha256":"~5"}],"receipts_sha256":"~3","registry_version":1,"rules_version":2}~0`
