/* The members that serve one source, and which of them owns what. */
#include <stdlib.h>
#include <string.h>

#include "cluster/internal.h"

static void reissue_card(struct cluster *cluster)
{
    struct card *card = &cluster->card;

    free(card->sources);
    card->sources = xcalloc(cluster->teams.len + 1, sizeof *card->sources);
    card->source_count = 0;
    list_each (team, &cluster->teams, struct team, link)
        card->sources[card->source_count++] = team->token;
    card_sort(card);
    card->serial++;
    members_announce(cluster);
}

struct team *team_join(struct cluster *cluster, const char *scope, const char *key_id)
{
    struct proof proof = secret_prove(&cluster->secret, (const char *[]){ "source", scope, key_id, NULL });
    struct source_token token = { 0 };

    memcpy(token.text, proof.text, SOURCE_TOKEN_LEN);
    list_each (team, &cluster->teams, struct team, link) {
        if (strcmp(team->token.text, token.text) == 0) {
            team->joins++;
            return team;
        }
    }
    struct team *team =
        xmemdup(&(struct team){ .cluster = cluster, .token = token, .joins = 1 }, sizeof *team);
    list_append(&cluster->teams, &team->link);
    reissue_card(cluster);
    return team;
}

void team_leave(struct team **leaving)
{
    struct team *team = *leaving;

    *leaving = NULL;
    if (--team->joins)
        return;
    list_remove(&team->cluster->teams, &team->link);
    reissue_card(team->cluster);
    free(team->contenders);
    free(team->members);
    free(team);
}

const struct source_token *team_token(const struct team *team)
{
    return &team->token;
}

static void add_contender(struct team *team, const struct card *card, struct member *member)
{
    team->contenders[team->count] = (struct contender){ card->id, (double)card->cache_size };
    team->members[team->count++] = member;
}

static void muster(struct team *team)
{
    struct cluster *cluster = team->cluster;
    size_t most = cluster->members.len + 1;

    team->generation = cluster->generation;
    team->contenders = xrealloc(team->contenders, most * sizeof *team->contenders);
    team->members = xrealloc(team->members, most * sizeof(struct member *));
    team->count = 0;
    add_contender(team, &cluster->card, NULL);
    table_each (member, &cluster->members, struct member, by_address) {
        if (member->reachable && !member_is_self(member) && card_has(&member->card, &team->token))
            add_contender(team, &member->card, member);
    }
}

bool team_owner(struct team *team, uint64_t item, struct owner *owner)
{
    if (!team->count || team->generation != team->cluster->generation)
        muster(team);

    const struct member *member = team->members[placement_owner(team->contenders, team->count, item)];
    if (member && owner)
        *owner = (struct owner){ member->address, member->cache_only_until > clock_now() };
    return member != NULL;
}

struct roll_call {
    struct cluster *cluster;
    const struct source_token *token;
    struct member_address *addresses;
    size_t count;
};

static void call_roll(void *context)
{
    struct roll_call *roll = context;

    roll->addresses = xcalloc(roll->cluster->members.len + 1, sizeof *roll->addresses);
    table_each (member, &roll->cluster->members, struct member, by_address) {
        if (!member_is_self(member) && card_has(&member->card, roll->token))
            roll->addresses[roll->count++] = member->address;
    }
}

size_t cluster_teammates(struct cluster *cluster, const struct source_token *token,
                         struct member_address **addresses)
{
    struct roll_call roll = { .cluster = cluster, .token = token };

    loop_call(cluster->loop, call_roll, &roll);
    *addresses = roll.addresses;
    return roll.count;
}
