package keys

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/verifierd/verifierd/internal/cli/connection"
	"github.com/verifierd/verifierd/internal/cli/setting"
	"github.com/verifierd/verifierd/internal/textfile"
)

// maxVaultAnswerBytes allows for the description of a key with thousands of versions.
const maxVaultAnswerBytes = 4 << 20

// vaultReference matches MOUNT/NAME@VERSION, where MOUNT may have several segments. No
// segment can start with a dot, so the path cannot leave the mount.
var vaultReference = regexp.MustCompile(`^((?:\w[\w.-]*/)+)(\w[\w.-]*)@([1-9]\d{0,8})$`)

// A vault signs with one version of a key in Vault's transit engine. The version is pinned,
// because verifiers would reject receipts under a newer one until they had pinned it too.
type vault struct {
	client          *http.Client
	keyURL, signURL string
	version         int
}

func newVault(keySetting, reference string) (*vault, error) {
	parts := vaultReference.FindStringSubmatch(reference)
	if parts == nil {
		return nil, fmt.Errorf("%s must name a Vault key and its version as vault:MOUNT/NAME@VERSION, such as vault:transit/acme@1", keySetting)
	}
	mount, name := parts[1], parts[2]
	version, _ := strconv.Atoi(parts[3]) // cannot fail on nine digits
	address, err := vaultAddress()
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = transport.MaxIdleConns
	if path := os.Getenv("VAULT_CACERT"); path != "" {
		roots, err := connection.ReadCertificates("VAULT_CACERT", path)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return &vault{
		// Following a redirect would send the token to wherever it points.
		client:  &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		keyURL:  address.JoinPath("v1", mount, "keys", name).String(),
		signURL: address.JoinPath("v1", mount, "sign", name).String(),
		version: version,
	}, nil
}

func vaultAddress() (*url.URL, error) {
	address, err := url.Parse(strings.TrimSpace(os.Getenv("VAULT_ADDR")))
	if err != nil || address.Host == "" || address.User != nil || address.RawQuery != "" {
		return nil, errors.New("VAULT_ADDR must be a URL such as https://vault.example:8200, with no user or query")
	}
	isLoopback := address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback()
	if address.Scheme != "https" && (address.Scheme != "http" || !isLoopback) {
		return nil, errors.New("VAULT_ADDR must use https, except on loopback, because each request carries the token")
	}
	return address, nil
}

// vaultToken reads the token for each request, so that Vault Agent can replace its file.
func vaultToken() (string, error) {
	if path, isSet := os.LookupEnv("VAULT_TOKEN_FILE"); isSet {
		return textfile.ParseSetting("VAULT_TOKEN_FILE", path, func(text []byte) (string, error) { return textfile.ParseToken(string(text)) })
	}
	token, err := setting.Credential("VAULT_TOKEN")
	if token == "" && err == nil {
		return "", errors.New("there is no Vault token: set VAULT_TOKEN, or name a file that holds one in VAULT_TOKEN_FILE")
	}
	return token, err
}

func (v *vault) publicKey(ctx context.Context) (ed25519.PublicKey, error) {
	var key struct {
		Type    string `json:"type"`
		Derived bool   `json:"derived"`
		// The value for a version is an object or a number, depending on the key's type.
		Versions map[int]any `json:"keys"`
	}
	if err := v.call(ctx, http.MethodGet, v.keyURL, nil, &key); err != nil {
		return nil, err
	}
	if key.Type != "ed25519" || key.Derived {
		return nil, errors.New("the Vault key must have the type ed25519, and must not be derived")
	}
	version, _ := key.Versions[v.version].(map[string]any)
	encoded, _ := version["public_key"].(string)
	public, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(public) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("the Vault key has no version %d", v.version)
	}
	return public, nil
}

func (v *vault) sign(ctx context.Context, message []byte) ([]byte, error) {
	request := fmt.Appendf(nil, `{"input":"%s","key_version":%d}`, base64.StdEncoding.EncodeToString(message), v.version)
	var answer struct {
		Signature string `json:"signature"`
	}
	if err := v.call(ctx, http.MethodPost, v.signURL, request, &answer); err != nil {
		return nil, err
	}
	encoded, isPinnedVersion := strings.CutPrefix(answer.Signature, fmt.Sprintf("vault:v%d:", v.version))
	signature, err := base64.StdEncoding.DecodeString(encoded)
	if !isPinnedVersion || err != nil {
		return nil, fmt.Errorf("Vault's answer holds no signature by version %d of the key", v.version)
	}
	return signature, nil
}

// call sends one request, and decodes the data member of its answer into data.
func (v *vault) call(ctx context.Context, method, address string, body []byte, data any) error {
	token, err := vaultToken()
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("X-Vault-Token", token)
	request.Header.Set("X-Vault-Request", "true") // Vault Agent can be set to require it.
	if namespace := os.Getenv("VAULT_NAMESPACE"); namespace != "" {
		request.Header.Set("X-Vault-Namespace", namespace)
	}
	response, err := v.client.Do(request)
	if err != nil {
		return fmt.Errorf("call Vault: %w", err)
	}
	defer response.Body.Close()
	answer := struct {
		Data   any      `json:"data"`
		Errors []string `json:"errors"`
	}{Data: data}
	err = json.UnmarshalRead(io.LimitReader(response.Body, maxVaultAnswerBytes), &answer)
	switch status := response.StatusCode; {
	case status/100 == 3:
		return errors.New("Vault answered with a redirect, which is not followed: set VAULT_ADDR to the active node")
	case status == http.StatusNotFound:
		return errors.New("Vault has no such key or mount")
	case status != http.StatusOK:
		reasons := strings.Join(strings.Fields(strings.Join(answer.Errors, "; ")), " ")
		return fmt.Errorf("Vault answered with status %d: %.300s", status, textfile.Safe(reasons))
	case err != nil:
		return fmt.Errorf("read Vault's answer: %w", err)
	}
	return nil
}
