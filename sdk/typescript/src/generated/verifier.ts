// Code generated from api/openapi.yaml by "make typescript-types". DO NOT EDIT.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /** @description Present if `position` is in an auxiliary chain, and is that chain's index. */
        Auxiliary: number;
        /** @enum {string} */
        BindingScope: "per_session" | "per_turn" | "per_tool_call" | "per_n_tokens";
        /**
         * @description What the producer sent: at most 4,096 receipts in all. An element of a chain that does not fit its
         *     schema is no 400: it gets the verdict `malformed_receipt`.
         */
        Bundle: {
            chain: components["schemas"]["Chain"];
            auxiliary_chains?: components["schemas"]["Chain"][] | null;
        };
        /** @description Root first. */
        Chain: components["schemas"]["Receipt"][];
        ChainProof: {
            design: components["schemas"]["Design"];
            prev_hash: string | null;
            merkle_root: string | null;
            co_signers: components["schemas"]["Name"][];
            signatures: components["schemas"]["Signature"][];
        };
        /** Format: int64 */
        Count: number;
        /** @enum {string} */
        Design: "linked_list" | "merkle" | "signed_dag";
        /**
         * @description One step of a turn. A `tool_call` has `call_id`, `tool`, `policy` and one of `arguments` and `arguments_hash`.
         *     A `tool_result` has `call_id`, `status` and `latency_ms`. An `output` has `tool_calls`. Any may have `references`.
         */
        Event: {
            /** @enum {string} */
            type: "input" | "tool_call" | "tool_result" | "output";
            references?: {
                sha256: components["schemas"]["Hash"];
                label?: components["schemas"]["NameOrNull"];
            }[] | null;
            call_id?: components["schemas"]["Name"];
            tool?: {
                name: components["schemas"]["Name"];
                version: components["schemas"]["Name"];
                endpoint?: string | null;
                scope?: components["schemas"]["NameOrNull"];
            };
            arguments?: {
                [key: string]: unknown;
            } | null;
            arguments_hash?: components["schemas"]["HashOrNull"];
            policy?: {
                id: components["schemas"]["Name"];
                version: components["schemas"]["Name"];
                /** @enum {string} */
                decision: "allow" | "deny";
                rule?: components["schemas"]["NameOrNull"];
                consent?: components["schemas"]["NameOrNull"];
            };
            /** Format: int64 */
            status?: number;
            latency_ms?: number;
            /** Format: int64 */
            tool_calls?: number;
        } | null;
        /** @description What the consumer demands. The first two members are about the chain, the next four are about the leaf's sources, `tenant_id` is about the whole main chain, `parent_deployer` is about the leaf's parent receipt, which a root lacks, and the others are about the leaf. */
        Expect: {
            root_deployer?: components["schemas"]["Name"];
            /** @description All of the chain's deployers, in order. Consecutive receipts of one deployer count once. */
            deployers?: components["schemas"]["Name"][];
            /** @description The deployers that the leaf's sources may have. Its sources are the main chain and every receipt that it joins, at any distance. */
            allowed_deployers?: components["schemas"]["Name"][];
            /** @description The tools that the sources' allowed calls may name. An empty list allows none. */
            allowed_tools?: components["schemas"]["Name"][];
            /** @description The most changes of deployer between the root and any source. A joined chain with a root of its own counts on from the receipt that joined it. */
            max_hops?: number;
            /** @description The greatest age of any source. */
            max_chain_age_seconds?: number;
            parent_deployer?: components["schemas"]["Name"];
            deployer?: components["schemas"]["Name"];
            system_id?: components["schemas"]["Name"];
            binding_scope?: components["schemas"]["BindingScope"];
            request_id?: components["schemas"]["Name"];
            tenant_id?: components["schemas"]["Name"];
            /** @enum {string} */
            event?: "input" | "tool_call" | "tool_result" | "output";
            max_depth?: components["schemas"]["Count"];
            max_age_seconds?: number;
        };
        /** @description SHA-256. */
        Hash: string;
        HashOrNull: string | null;
        /** @description The deployers of the sources outside the main chain, sorted. Absent if there are none. A rejection lists at most 32. */
        JoinedDeployers: components["schemas"]["Name"][];
        /** @description The first 8 bytes of the SHA-256 of the raw public key. */
        KeyID: string;
        Lifecycle: {
            /** @enum {string} */
            event: "new" | "reload" | "branch" | "composite" | "fine_tune";
            branch_index: components["schemas"]["Count"];
            reload_count: components["schemas"]["Count"];
            constituents: components["schemas"]["Name"][];
            base_system_id: components["schemas"]["NameOrNull"];
        };
        /** @description One receipt of the main chain. On a rejection these are mere claims, as far as they could be read. */
        Link: {
            receipt_id?: components["schemas"]["Hash"];
            deployer?: components["schemas"]["Name"];
            system_id?: components["schemas"]["Name"];
            instance_id?: components["schemas"]["Name"];
            key_id?: components["schemas"]["KeyID"];
            design?: components["schemas"]["Design"];
            /**
             * @description How the parent approved the delegation, if the chain is valid. It says nothing of the content.
             * @enum {string}
             */
            consent?: "root" | "not_needed" | "cosigned" | "waived";
        };
        /** @description 1 to 256 bytes of UTF-8, compared byte for byte. */
        Name: string;
        NameOrNull: string | null;
        /** @description At most 64 KiB in canonical form, and 32 levels deep. Only `v2-jcs` has the optional members. */
        Payload: {
            /** @enum {string} */
            schema_version: "v2" | "v2-jcs";
            deployer: components["schemas"]["Name"];
            system_id: components["schemas"]["Name"];
            instance_id: components["schemas"]["Name"];
            /** @description RFC 3339. Keep it as a string, since it is signed as written. */
            created_at: string;
            /** @description RFC 3339, and later than `created_at`. */
            expires_at: string;
            parent_id: components["schemas"]["NameOrNull"];
            ancestry_depth: number;
            chain_proof: components["schemas"]["ChainProof"];
            output_hash: components["schemas"]["Hash"];
            nonce: string;
            binding_scope: components["schemas"]["BindingScope"];
            lifecycle: components["schemas"]["Lifecycle"];
            /** Format: int64 */
            max_children: number | null;
            certifications: components["schemas"]["Name"][];
            incident_count: components["schemas"]["Count"];
            prev_turn_hash: components["schemas"]["HashOrNull"];
            context?: {
                request_id?: components["schemas"]["NameOrNull"];
                trace_id?: components["schemas"]["NameOrNull"];
                tenant_id?: components["schemas"]["NameOrNull"];
                actor_id?: components["schemas"]["NameOrNull"];
            } | null;
            audience?: components["schemas"]["Name"][] | null;
            depends_on?: components["schemas"]["Hash"][] | null;
            event?: components["schemas"]["Event"];
            segment?: {
                session_id: components["schemas"]["Name"];
                index: components["schemas"]["Count"];
                prev: components["schemas"]["HashOrNull"];
                final: boolean;
            } | null;
            attributes?: {
                [key: string]: unknown;
            } | null;
            terms?: components["schemas"]["Terms"];
            /** @description If true, `output_hash` is the SHA-256 of a salt followed by the SHA-256 of the bytes. Only an `input` or a `tool_result` may be salted. */
            output_salted?: boolean | null;
        };
        /** @description What the chain failed in the caller's policies. Absent if it failed nothing, or if an earlier check rejected it. */
        PolicyFailures: {
            policy: components["schemas"]["PolicyName"];
            /** @description The name of a rule, or of a member of the policy's `expect`. */
            rule: string;
            mode: components["schemas"]["PolicyMode"];
        }[];
        /**
         * @description A failure rejects the chain, or is only listed in the verdict.
         * @enum {string}
         */
        PolicyMode: "enforce" | "monitor";
        PolicyName: string;
        /** @description The index of the receipt that failed, the root being 0. */
        Position: number | null;
        /**
         * @description The first check that failed, in this order; null if none did.
         * @enum {string|null}
         */
        Reason: "malformed_receipt" | "key_unknown" | "key_not_valid" | "key_out_of_scope" | "key_revoked" | "deployer_suspended" | "signature_invalid" | "not_yet_valid" | "expired" | "lifetime_exceeded" | "output_mismatch" | "depth_mismatch" | "parent_mismatch" | "commitment_mismatch" | "root_not_allowed" | "cosignature_required" | "cosignature_invalid" | "lifecycle_invalid" | "lineage_invalid" | "terms_violated" | "audience_mismatch" | "expectation_failed" | "policy_denied" | "nonce_duplicate" | "nonce_conflict" | "nonce_replayed" | "predates_restore" | "segment_out_of_order" | "fanout_exceeded" | null;
        /** @description Pass it on as JSON. Decoding it to a typed value and back may change what was signed. */
        Receipt: {
            payload: components["schemas"]["Payload"];
            signature_hex: components["schemas"]["Signature"];
            key_id: components["schemas"]["KeyID"];
        };
        /** @description A verification needs exactly one of the five output members; an inspection or a deposit, at most one. */
        Request: {
            bundle: components["schemas"]["Bundle"];
            /** @description For a verification only: receipts that `bundle` leaves out, because this consumer has had them accepted. They are the first `count` of that verdict's main chain, and all of its auxiliary chains. They go before the chains of `bundle`, and the request is decided as if it had been sent whole. */
            ancestors?: {
                verdict_id: components["schemas"]["UUID"];
                count: number;
            };
            /** @description The leaf's output, as the UTF-8 bytes of this string. */
            output?: string;
            /** @description Any JSON value but null. The signed bytes are its RFC 8785 form, under a payload's rules for numbers, repeated names and nesting. */
            output_json?: unknown;
            /** @description Any bytes, in standard base64. CR and LF are ignored. */
            output_base64?: string;
            output_sha256?: components["schemas"]["Hash"];
            /** @description One entry for each receipt of the chain. Only an ancestor's may be null. */
            outputs_hex?: (string | null)[];
            output_salt?: components["schemas"]["Salt"];
            /** @description Beside `outputs_hex`, one entry for each receipt of the chain, null where the receipt is not salted. */
            output_salts?: (string | null)[];
            expect?: components["schemas"]["Expect"];
            idempotency_key?: components["schemas"]["Name"];
            /** @description If true, keep the supplied bytes of an accepted chain. Otherwise they are never stored. */
            retain?: boolean;
            /** @description For an inspection only: the RFC 3339 time to use in place of now. */
            at?: string;
        };
        /** @description The 32 random bytes of a salted `output_hash`. Keep it as secret as the content. */
        Salt: string;
        /** @description Ed25519. */
        Signature: string;
        /** @description What a receipt demands of every receipt below it in a chain, and of whatever those join. An empty list allows nothing. */
        Terms: {
            /** @description The deployers that may take part, beside the one that sets the terms. */
            allowed_deployers?: components["schemas"]["Name"][] | null;
            /** @description The tools that allowed calls may name. */
            allowed_tools?: components["schemas"]["Name"][] | null;
            /** @description The most changes of deployer below the receipt that sets the terms. */
            max_hops?: number | null;
        } | null;
        /** Format: date-time */
        Time: string;
        /** Format: uuid */
        UUID: string;
        Verdict: {
            id: components["schemas"]["UUID"];
            accepted: boolean;
            reason: components["schemas"]["Reason"];
            position: components["schemas"]["Position"];
            auxiliary?: components["schemas"]["Auxiliary"];
            /** @description What to fix, for people. Programs should read `reason`. */
            detail: string;
            /** @description Only in a page of search results: the deployer that is named by the receipt at which a rejection failed. */
            failed_deployer?: string;
            /** @description True if no signature of that receipt was verified, so that anybody could have written the name. */
            failed_deployer_claimed?: boolean;
            decided_at: components["schemas"]["Time"];
            consumer: components["schemas"]["Name"];
            /** @description One link for each receipt. In a rejection, links that are more than 16 from both ends and more than 3 from the failure are empty objects. */
            chain: components["schemas"]["Link"][];
            joined_deployers?: components["schemas"]["JoinedDeployers"];
            policy_failures?: components["schemas"]["PolicyFailures"];
            /** @description Only in the accept of a request with `ancestors`. `chain` lacks this many links at its start, which are those of the verdict that the request named. */
            omitted_links?: number;
            /** @description Only in a line of a batch: true if this is an earlier accept, given again. */
            replayed?: boolean;
            /**
             * Format: uuid
             * @description With `nonce_replayed`, the earlier accept.
             */
            first_verdict_id?: string;
            /** @description Present if the leaf is a segment. A stream is whole only once a `final` one was accepted. */
            segment?: {
                session_id: components["schemas"]["Name"];
                index: components["schemas"]["Count"];
                final: boolean;
            };
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
