package registry

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/verifierd/verifierd/api"
	"github.com/verifierd/verifierd/internal/errkind"
	"github.com/verifierd/verifierd/internal/registry/pubkey"
	"github.com/verifierd/verifierd/receipt"
)

// The values of ListFilter's Sort and Status.
var (
	Sorts            = []string{"newest", "oldest", "name"}
	KeyStatuses      = []string{"active", "retired", "suspended", "revoked", needsReview, string(api.StatusAwaitingApproval)}
	DeployerStatuses = []string{"active", "suspended"}
	TokenStatuses    = []string{"active", "expired"}
)

// needsReview selects the keys that have NeedsReview set, whatever their status.
const needsReview = "needs_review"

// A ListFilter selects and orders keys, deployers, policies or tokens. Its zero value selects all
// of them, newest first.
type ListFilter struct {
	// Text is part of a name in any case, the start of an id, or a public key.
	Text   string
	Status string
	Sort   string
	// Deployer is the whole name of a deployer. It applies only to keys.
	Deployer string
}

// ListFilterOf reads the parameters q, status, sort and deployer.
func ListFilterOf(query url.Values) ListFilter {
	return ListFilter{Text: strings.TrimSpace(query.Get("q")), Status: query.Get("status"), Sort: query.Get("sort"), Deployer: query.Get("deployer")}
}

func (f ListFilter) check(statuses []string) error {
	if f.Status != "" && !slices.Contains(statuses, f.Status) {
		return errkind.Invalid.Errorf("status must be one of %q", statuses)
	}
	if f.Sort != "" && !slices.Contains(Sorts, f.Sort) {
		return errkind.Invalid.Errorf("sort must be one of %q", Sorts)
	}
	return nil
}

func (f ListFilter) matchesName(name string) bool {
	return strings.Contains(strings.ToLower(name), strings.ToLower(f.Text))
}

func (f ListFilter) matchesID(id string) bool { return strings.HasPrefix(id, strings.ToLower(f.Text)) }

func (f ListFilter) matchesStatus(status string) bool { return f.Status == "" || f.Status == status }

// Found is a page of a list, with a cursor for the previous page too.
type Found[T any] struct {
	api.Page[T]
	// PreviousCursor leads to the page before. It is empty if that is the first page.
	PreviousCursor string
}

// FindKeys lists the keys that match a filter. A key's name is its deployer's.
func (s *Snapshot) FindKeys(filter ListFilter, now time.Time, paging Paging) (Found[api.Key], error) {
	ids := s.keyIDs
	if filter.Deployer != "" {
		ids = s.keyIDsOf(filter.Deployer)
		slices.Reverse(ids)
	}
	// Decoding a key is what takes time, so names come from the deployers, of which there are fewer.
	deployerOfKey := map[receipt.KeyID]string{}
	if filter.Text != "" || filter.Sort == "name" {
		for _, name := range s.deployerNames() {
			for _, id := range s.keyIDsOf(name) {
				deployerOfKey[id] = name
			}
		}
	}
	hasText := filter.keyMatcher()
	// This avoids Key, which would keep every listed key decoded in memory.
	item := func(id receipt.KeyID) api.Key { return Shown(s.event(s.keys.get(id, s.Version)).Key, now) }
	return list[receipt.KeyID, api.Key]{
		elements: ids, statuses: KeyStatuses, item: item,
		name: func(id receipt.KeyID) string { return deployerOfKey[id] },
		matches: func(id receipt.KeyID) bool {
			if !hasText(id, deployerOfKey[id]) {
				return false
			}
			if filter.Status == "" {
				return true
			}
			key := item(id)
			return isListedUnder(filter.Status, &key, now)
		},
	}.find(filter, paging)
}

// isListedUnder reports whether a status filter finds a key. A key is marked as retired as soon as
// its end is set, but whoever looks for the keys that can sign must find it too until then.
func isListedUnder(status string, key *api.Key, now time.Time) bool {
	switch {
	case status == needsReview:
		return key.NeedsReview
	case status == string(api.StatusActive) && key.Status == api.StatusRetired:
		return !hasEnded(key, now)
	}
	return status == string(key.Status)
}

// keyMatcher returns a function that reports whether a key matches the filter's text.
func (f ListFilter) keyMatcher() func(id receipt.KeyID, deployer string) bool {
	pasted, isPasted := pubkey.IDIn(f.Text)
	return func(id receipt.KeyID, deployer string) bool {
		return f.matchesName(deployer) || f.matchesID(id.String()) || isPasted && id == pasted
	}
}

// FindAwaitingKeys is like FindKeys, for the keys that await approval in these key sets, which are
// newest first. That list can shrink, so paging may skip a key if another is approved meanwhile.
func FindAwaitingKeys(sets []api.KeySetStatus, filter ListFilter, paging Paging) (Found[api.Key], error) {
	var keys []api.Key
	for _, set := range slices.Backward(sets) {
		for _, key := range set.Awaiting {
			keys = append(keys, api.Key{KeyID: key.KeyID, Deployer: set.Deployer, PublicKey: key.PublicKey, Status: api.StatusAwaitingApproval})
		}
	}
	hasText := filter.keyMatcher()
	return list[api.Key, api.Key]{
		elements: keys, statuses: KeyStatuses,
		item: func(key api.Key) api.Key { return key },
		name: func(key api.Key) string { return key.Deployer },
		matches: func(key api.Key) bool {
			return (filter.Deployer == "" || filter.Deployer == key.Deployer) && hasText(key.KeyID, key.Deployer)
		},
	}.find(filter, paging)
}

func (s *Snapshot) deployerNames() []string {
	names := make([]string, len(s.deployers))
	for i, first := range s.deployers {
		names[i] = s.event(first).DeployerName()
	}
	return names
}

// FindDeployers lists the deployers that match a filter. A key's whole id, or its public key,
// finds the deployer that it is pinned for.
func (s *Snapshot) FindDeployers(filter ListFilter, paging Paging) (Found[api.Deployer], error) {
	var owner string
	if id, ok := pubkey.IDIn(filter.Text); ok && s.Key(id) != nil {
		owner = s.Key(id).Deployer
	}
	return list[string, api.Deployer]{
		elements: s.deployerNames(), statuses: DeployerStatuses, item: s.Deployer,
		name: func(name string) string { return name },
		matches: func(name string) bool {
			status := "active"
			if s.Deployer(name).Suspended {
				status = "suspended"
			}
			return (filter.matchesName(name) || name == owner) && filter.matchesStatus(status)
		},
	}.find(filter, paging)
}

// FindPolicies lists the policies that match a filter. They have no status.
func (s *Snapshot) FindPolicies(filter ListFilter, paging Paging) (Found[api.Policy], error) {
	return list[string, api.Policy]{
		elements: s.policyNames,
		item:     func(name string) api.Policy { return *s.policy(name) },
		name:     func(name string) string { return name },
		matches:  func(name string) bool { return s.policy(name) != nil && filter.matchesName(name) },
	}.find(filter, paging)
}

// FindTokens lists the tokens that match a filter, and have not been deleted.
func (s *Snapshot) FindTokens(filter ListFilter, now time.Time, paging Paging) (Found[api.Token], error) {
	tokens := make([]*api.Token, len(s.tokenIDs))
	for i, id := range s.tokenIDs {
		// A deleted token is still needed as it was made, since a cursor may point to it.
		for token := range s.tokens.all(id, s.Version) {
			tokens[i] = cmp.Or(token, tokens[i])
		}
	}
	return list[*api.Token, api.Token]{
		elements: tokens, statuses: TokenStatuses,
		item: func(token *api.Token) api.Token { return *token },
		name: func(token *api.Token) string { return token.Name },
		matches: func(token *api.Token) bool {
			status := "active"
			if token.ExpiresAt != nil && !now.Before(*token.ExpiresAt) {
				status = "expired"
			}
			return s.tokens.get(token.ID, s.Version) != nil && filter.matchesStatus(status) &&
				(filter.matchesName(token.Name) || filter.matchesID(token.ID.String()))
		},
	}.find(filter, paging)
}

// A list describes one kind of thing to search. Its elements are oldest first, are never removed,
// and keep their names, so an element's number is a stable cursor in every order.
type list[E, T any] struct {
	elements []E
	statuses []string
	matches  func(E) bool
	name     func(E) string
	item     func(E) T
}

// order returns the comparison of two elements, by their indexes.
func (l list[E, T]) order(sort string) func(a, b int) int {
	newestFirst := func(a, b int) int { return b - a }
	switch sort {
	case "oldest":
		return cmp.Compare[int]
	case "name":
		names := make([]string, len(l.elements))
		for i, element := range l.elements {
			names[i] = strings.ToLower(l.name(element))
		}
		return func(a, b int) int { return cmp.Or(strings.Compare(names[a], names[b]), newestFirst(a, b)) }
	}
	return newestFirst
}

func (l list[E, T]) find(filter ListFilter, paging Paging) (found Found[T], err error) {
	if err := filter.check(l.statuses); err != nil {
		return found, err
	}
	var matching []int
	for i, element := range l.elements {
		if l.matches(element) {
			matching = append(matching, i)
		}
	}
	order := l.order(filter.Sort)
	slices.SortFunc(matching, order)
	start := 0
	if paging.Cursor != "" {
		number, err := parseCursor(paging.Cursor, len(l.elements))
		if err != nil {
			return found, err
		}
		start, _ = slices.BinarySearchFunc(matching, number-1, order)
	}
	end := min(start+paging.Limit, len(matching))
	for _, i := range matching[start:end] {
		found.Items = append(found.Items, l.item(l.elements[i]))
	}
	found.Total = new(int64(len(matching)))
	if end < len(matching) {
		found.NextCursor = new(strconv.Itoa(matching[end] + 1))
	}
	if start > paging.Limit {
		found.PreviousCursor = strconv.Itoa(matching[start-paging.Limit] + 1)
	}
	return found, nil
}

// parseCursor returns the number, counted from 1, of the element with which a page starts.
func parseCursor(cursor string, length int) (int, error) {
	number, err := strconv.Atoi(cursor)
	if err != nil || number < 1 || number > length {
		return 0, errkind.Invalid.Errorf("cursor is not a next_cursor of this list")
	}
	return number, nil
}
