package proxy

import (
	"bytes"
	"crypto/sha256"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"hash"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/verifierd/verifierd/internal/signer/carriage"
	"github.com/verifierd/verifierd/receipt"
)

const maxStreamedArtifacts = 1 << 16

// streamedArtifacts follows the artifacts that an agent puts together from a stream. Its last
// segments can be dropped on the way without breaking a signature, so the chunks alone do not
// show that an artifact is whole.
type streamedArtifacts struct {
	// parts has a running hash of each artifact's parts, by the hash of its id.
	parts map[receipt.Hash]hash.Hash
}

func (s *streamedArtifacts) add(event a2a.Event) error {
	switch event := event.(type) {
	case *a2a.Task:
		for _, artifact := range event.Artifacts {
			if err := s.addParts(artifact, false); err != nil {
				return err
			}
		}
	case *a2a.TaskArtifactUpdateEvent:
		return s.addParts(event.Artifact, event.Append)
	}
	return nil
}

func (s *streamedArtifacts) addParts(artifact *a2a.Artifact, isAppended bool) error {
	if s.parts == nil {
		s.parts = map[receipt.Hash]hash.Hash{}
	}
	id := receipt.Sum([]byte(artifact.ID))
	if !isAppended || s.parts[id] == nil {
		s.parts[id] = sha256.New()
	}
	if len(s.parts) > maxStreamedArtifacts {
		return fmt.Errorf("it has more than %d artifacts", maxStreamedArtifacts)
	}
	encoder := stdjson.NewEncoder(s.parts[id])
	for _, part := range artifact.Parts {
		if err := encoder.Encode(part); err != nil {
			return fmt.Errorf("encode a part: %w", err)
		}
	}
	return nil
}

// corrections returns the updates after which the agent has the answer's artifacts. A2A cannot
// take an artifact back, so it returns an error if one was streamed that the answer lacks.
func (s *streamedArtifacts) corrections(answer *a2a.Task) ([]*carriage.Event, error) {
	var whole streamedArtifacts
	if err := whole.add(answer); err != nil {
		return nil, err
	}
	for id := range s.parts {
		if whole.parts[id] == nil {
			return nil, errors.New("it streamed an artifact that is not in its answer: get the task instead")
		}
	}
	var updates []*carriage.Event
	for _, artifact := range answer.Artifacts {
		id := receipt.Sum([]byte(artifact.ID))
		if s.parts[id] != nil && bytes.Equal(s.parts[id].Sum(nil), whole.parts[id].Sum(nil)) {
			continue
		}
		update, err := carriage.NewEvent(&a2a.TaskArtifactUpdateEvent{TaskID: answer.ID, ContextID: answer.ContextID, Artifact: artifact, LastChunk: true})
		if err != nil {
			return nil, err
		}
		updates = append(updates, update)
	}
	return updates, nil
}
