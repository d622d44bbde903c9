import torch
from torch import nn


class Agent:
    def __init__(self):
        self.actor = nn.Linear(5, 3)
        self.critic = nn.Linear(5, 1)
        self.optimizer = torch.optim.Adam([*self.actor.parameters(), *self.critic.parameters()], lr=0.02)

    def act(self, context):
        policy = torch.distributions.Categorical(logits=self.actor(context))
        action = policy.sample()
        return action, policy.log_prob(action).tolist()

    def learn(self, context, log_probs, reward):
        log_probs = torch.as_tensor(log_probs)
        advantage = reward - self.critic(context).squeeze(-1)
        loss = advantage.square().mean() - (log_probs * advantage.detach()).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()


torch.manual_seed(12)
agent = Agent()
for episode in range(4):
    context = torch.randn(20, 5)
    action, log_probs = agent.act(context)
    agent.learn(context, log_probs, (action == context[:, :3].argmax(1)).float())
