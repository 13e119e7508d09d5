# One compiled JAX loop runs a long Langevin chain; Python only waits for the result.
import jax
import jax.numpy as jnp


@jax.jit
def chain(x, steps):
    def step(i, x):
        noise = jax.random.normal(jax.random.fold_in(jax.random.PRNGKey(0), i), x.shape)
        return x - 0.01 * (x**3 - x) + 0.14 * noise

    return jax.lax.fori_loop(0, steps, step, x)


state = chain(jnp.zeros(2048, dtype=jnp.float32), 10).block_until_ready()
print("READY", flush=True)
print(chain(state, 40_000_000).block_until_ready().var())
